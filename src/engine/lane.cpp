#include "engine/lane.hpp"

#include <algorithm>
#include <chrono>
#include <set>
#include <string>
#include <utility>

#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// How long a wait goes without looking up.
constexpr std::chrono::milliseconds slice{100};
constexpr std::chrono::seconds destructors_timeout{1};

Arena::Allocate staging_of(Transport& transport) {
  return [&transport](std::size_t bytes) { return transport.allocate(bytes); };
}

Hosts hosts_of(const std::vector<Member>& members) {
  std::vector<std::uint64_t> ids(members.size());
  std::ranges::transform(members, ids.begin(), &Member::host);
  return Hosts(ids);
}

struct Park : std::suspend_always {
  std::coroutine_handle<>* handle;
  void await_suspend(std::coroutine_handle<> self) const { *handle = self; }
};

}  // namespace

std::vector<int> addresses_of(std::span<const Member> members) {
  std::vector<int> addresses(members.size());
  std::ranges::transform(members, addresses.begin(), &Member::address);
  return addresses;
}

Lane::Lane(Fabric& fabric, std::vector<Member> members, int rank, const Limits& limits)
    : link_speed(limits.config.link_speed),
      fabric_(fabric),
      members_(std::move(members)),
      rank_(rank),
      hosts_(hosts_of(members_)),
      limits_(limits),
      host_(Device::cpu, cpu_codec(), staging_of(fabric.transport()),
            Budget::balanced(limits.host_budget), fabric.chunk_bytes(limits.config)),
      envelopes_(staging_of(fabric.transport()), 0) {
  if (fabric.stream_ordered() == nullptr) return;
  clique_ = fabric.stream_ordered()->clique(wire(), addresses_of(members_));
  std::vector<int> channels(members_.size());
  std::ranges::transform(members_, channels.begin(), &Member::channel);
  identity_ = hash_bytes(std::as_bytes(std::span(channels)));
}

Workspace& Lane::workspace(Device device) {
  if (device == Device::cpu) return host_;
  if (fabric_.gpu() == nullptr) {
    reject(
        "a tensor is on a GPU, and this transport serves only the CPU; wrap it in qccl::with_cuda");
  }
  if (!on_gpu_) {
    if (capturing) reject(first_call_in_a_graph);
    const std::shared_ptr<Codec>& codec = fabric_.gpu()->codec();
    const std::size_t chunk_bytes = limits_.config.chunk_bytes;
    on_gpu_.emplace(
        device, codec, [codec](std::size_t bytes) { return codec->allocate(bytes); },
        (clique_ != nullptr ? Budget::for_large_chunks : Budget::balanced)(limits_.gpu_budget),
        chunk_bytes != 0 ? chunk_bytes : fabric_.gpu()->chunk_bytes());
  }
  return *on_gpu_;
}

GpuLane& Lane::gpu() {
  if (!gpu_)
    gpu_ =
        fabric_.gpu()->open_lane(fabric_.transport(), Budget::balanced(limits_.gpu_budget).staging);
  return *gpu_;
}

void Lane::send(int peer, std::byte* data, std::size_t bytes) {
  if (bytes == 0) return;
  sends_.push_back({members_[peer].address, members_[peer].channel, data, bytes});
  bytes_sent += bytes;
}

void Lane::receive(int peer, std::byte* data, std::size_t bytes, bool borrow) {
  if (bytes == 0) return;
  receives_.push_back({members_[peer].address, members_[rank_].channel, data, bytes, borrow});
}

std::unique_ptr<Flight> Lane::post(Batch how) {
  if (sends_.empty() && receives_.empty()) return nullptr;
  how.sends = sends_;
  how.receives = receives_;
  std::unique_ptr<Flight> flight;
  try {
    flight = how.device == Device::cpu ? fabric_.transport().post(how) : gpu().post(how);
  } catch (const TransportError& error) {
    std::vector<int> peers;
    for (const Message& message : sends_) peers.push_back(message.peer);
    for (const Message& message : receives_) peers.push_back(message.peer);
    fail(error, peers);
  }
  sends_.clear();
  receives_.clear();
  return flight;
}

Task Lane::land(Flight& flight) {
  const Config& config = limits_.config;
  auto start = Clock::now();
  auto next_report = start + slice;
  auto abandon_at = Clock::time_point::max();
  bool timed = false;
  try {
    for (auto now = start;; now = Clock::now()) {
      fabric_.watch(now);
      if (!std::exchange(timed, sequence <= waiters->through)) start = now;
      if (config.while_waiting != nullptr && now >= next_report) {
        config.while_waiting(flight, now - start);
        next_report = now + slice;
      }
      if (waiters->unwinding != 0) abandon_at = std::min(abandon_at, now + destructors_timeout);
      // This rank may have been the one away, so even a late wait lets the transport catch up.
      const bool late = now >= std::min(start + config.timeout, abandon_at);
      const auto until = polling && !late ? Clock::time_point{} : now + slice;
      const bool background = !polling && awaited != nullptr && !*awaited && fabric_.blocked == 0;
      if (flight.wait({until, background, !polling && awaited != nullptr})) co_return;
      if (late) {
        const std::string why =
            (now >= abandon_at ? "a destructor gave up "
                               : concat("timed out after ", config.timeout.count(), " ms ")) +
            waiting_for(flight.pending());
        throw TimeoutError(why);
      }
      if (polling) co_await Park{{}, &parked_};
    }
  } catch (const TransportError& error) {
    fail(error, flight.pending());
  } catch (const std::exception& error) {
    close(error.what());  // Before unwinding aborts the transport, which tells no cause.
    throw;
  }
}

std::string Lane::close(std::string_view why) const {
  std::string message =
      concat(to_string(collective), " (call ", sequence, " of rank ", name(rank_), "): ", why);
  fabric_.fail(message);
  return message;
}

std::string Lane::waiting_for(std::span<const int> addresses) const {
  const std::set<int> silent(addresses.begin(), addresses.end());
  std::vector<int> names;
  for (const Member& member : members_) {
    if (silent.contains(member.address)) names.push_back(member.name);
  }
  return "waiting for " + (names.empty() ? "its peers" : name_ranks(names));
}

void Lane::fail(const TransportError& error, std::span<const int> addresses) const {
  std::string cause = error.what();
  try {
    fabric_.check();
  } catch (const TransportError& first) {
    cause = first.what();  // The transport knows only that it was aborted.
  }
  const bool renumbered =
      std::ranges::any_of(members_, [](const Member& m) { return m.name != m.address; });
  const std::string why = concat("failed ", waiting_for(addresses), ": ", cause,
                                 renumbered ? " (as the transport numbers ranks)" : "");
  // Before the call unwinds and aborts the transport, so that other lanes get this as the cause.
  close(why);
  throw TransportError(why);
}

Flights::~Flights() {
  if (!empty()) lane_->fabric().transport().abort();
}

Flight* Flights::add(std::unique_ptr<Flight> flight) {
  return flight ? flights_.emplace_back(std::move(flight)).get() : nullptr;
}

void Flights::give_back() {
  for (const auto& flight : flights_) flight->give_back();
}

Task Flights::finish() {
  for (const auto& flight : flights_) co_await lane_->land(*flight);
  flights_.clear();
}

}  // namespace qccl::detail
