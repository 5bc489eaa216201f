#include "engine/call_context.hpp"

#include <algorithm>
#include <chrono>
#include <set>

#include "engine/overlap.hpp"
#include "support/messages.hpp"

namespace qccl::detail {
namespace {

/// How long a wait goes without looking up.
constexpr std::chrono::milliseconds slice{100};
constexpr std::chrono::seconds destructors_timeout{1};

struct Park : std::suspend_always {
  std::coroutine_handle<>* handle;
  void await_suspend(std::coroutine_handle<> self) const { *handle = self; }
};

}  // namespace

void CallContext::end_on(Stream stream) {
  for (const auto& flight : std::exchange(beside_, {})) flight->wait({});
  team.gpu().end(stream);
}

void CallContext::run_beside(std::unique_ptr<Flight> flight) {
  if (capturing_) flight->wait({});
  beside_.push_back(std::move(flight));
}

Workspace& CallContext::workspace(Device device) const {
  if (capturing_ && !team.has_workspace(device)) reject(first_call_in_a_graph);
  return team.workspace(device);
}

void CallContext::send(int peer, std::byte* data, std::size_t bytes, Frame* frame) {
  if (bytes > 0) team.send(peer, data, bytes, frame);
  count_sent(bytes);
}

void CallContext::receive(int peer, std::byte* data, std::size_t bytes, bool borrow, Frame* frame) {
  if (bytes > 0) team.receive(peer, data, bytes, borrow, frame);
}

std::unique_ptr<Flight> CallContext::post(Batch how) {
  try {
    return team.post(how);
  } catch (const TransportError& error) {
    fail(error, team.unposted());
  }
}

Task CallContext::land(Flight& flight) {
  return runner_.overlap != nullptr ? runner_.overlap->land(*this, flight) : wait_for(flight);
}

Task CallContext::wait_for(Flight& flight) {
  const Config& config = team.limits().config;
  const bool polling = runner_.parked != nullptr;
  const bool on_worker = runner_.awaited != nullptr;
  auto start = Clock::now();
  auto next_report = start + slice;
  auto abandon_at = Clock::time_point::max();
  bool timed = false;
  try {
    for (auto now = start;; now = Clock::now()) {
      team.shared().watch(now);
      if (!std::exchange(timed, number_ <= team.waiters()->through)) start = now;
      if (config.while_waiting != nullptr && now >= next_report) {
        config.while_waiting(flight, now - start);
        next_report = now + slice;
      }
      if (team.waiters()->unwinding != 0)
        abandon_at = std::min(abandon_at, now + destructors_timeout);
      // This rank may have been the one away, so even a late wait lets the transport catch up.
      const bool late = now >= std::min(start + config.timeout, abandon_at);
      const auto until = polling && !late ? Clock::time_point{} : now + slice;
      const bool background = on_worker && !*runner_.awaited && team.shared().blocked == 0;
      if (flight.wait({until, background, on_worker})) co_return;
      if (late) {
        const std::string why =
            (now >= abandon_at ? "a destructor gave up "
                               : concat("timed out after ", config.timeout.count(), " ms ")) +
            waiting_for(flight.pending());
        throw TimeoutError(why);
      }
      if (polling) co_await Park{{}, runner_.parked};
    }
  } catch (const TransportError& error) {
    fail(error, flight.pending());
  } catch (const std::exception& error) {
    close(error.what());  // Before unwinding aborts the transport, which tells no cause.
    throw;
  }
}

std::string CallContext::close(std::string_view why) const {
  std::string message = concat(to_string(collective), " (call ", number_, " of rank ",
                               team.name(team.ranks().rank), "): ", why);
  team.shared().fail(message);
  return message;
}

std::string CallContext::waiting_for(std::span<const int> addresses) const {
  const std::set<int> silent(addresses.begin(), addresses.end());
  std::vector<int> names;
  for (const Member& member : team.members()) {
    if (silent.contains(member.address)) names.push_back(member.name);
  }
  return "waiting for " + (names.empty() ? "its peers" : name_ranks(names));
}

void CallContext::fail(const TransportError& error, std::span<const int> addresses) const {
  std::string cause = error.what();
  try {
    team.shared().check();
  } catch (const TransportError& first) {
    cause = first.what();  // The transport knows only that it was aborted.
  }
  const bool renumbered =
      std::ranges::any_of(team.members(), [](const Member& m) { return m.name != m.address; });
  const std::string why = concat("failed ", waiting_for(addresses), ": ", cause,
                                 renumbered ? " (as the transport numbers ranks)" : "");
  // Before the call unwinds and aborts the transport, so that other teams get this as the cause.
  close(why);
  throw TransportError(why);
}

Flights::~Flights() {
  if (!empty()) transport_->abort();
}

Flight* Flights::add(std::unique_ptr<Flight> flight) {
  return flight ? flights_.emplace_back(std::move(flight)).get() : nullptr;
}

void Flights::give_back() {
  for (const auto& flight : flights_) flight->give_back();
}

void Flights::release(const Flight* flight) {
  std::erase_if(flights_, [&](const auto& each) { return each.get() == flight; });
}

Task Flights::finish() {
  for (const auto& flight : flights_) co_await context_->land(*flight);
  flights_.clear();
}

}  // namespace qccl::detail
