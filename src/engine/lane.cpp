#include "engine/lane.hpp"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "support/text.hpp"

namespace qccl::detail {
namespace {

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

Lane::Lane(Fabric& fabric, std::vector<Member> members, int rank, const Limits& limits)
    : fabric_(fabric),
      members_(std::move(members)),
      rank_(rank),
      hosts_(hosts_of(members_)),
      limits_(limits),
      host_(
          Device::cpu, cpu_codec(), staging_of(fabric.transport()), limits.host_budget,
          limits.config.chunk_bytes != 0 ? limits.config.chunk_bytes : fabric.traits().chunk_bytes),
      envelopes_(staging_of(fabric.transport()), 0) {}

Workspace& Lane::workspace(Device device) {
  if (device == Device::cpu) return host_;
  if (fabric_.gpu() == nullptr) {
    reject(
        "a tensor is on a GPU, and this transport serves only the CPU; wrap it in qccl::with_cuda");
  }
  if (!on_gpu_) {
    const std::shared_ptr<Codec>& codec = fabric_.gpu()->codec();
    const std::size_t chunk_bytes = limits_.config.chunk_bytes;
    on_gpu_.emplace(
        device, codec, [codec](std::size_t bytes) { return codec->allocate(bytes); },
        limits_.gpu_budget, chunk_bytes != 0 ? chunk_bytes : fabric_.gpu()->chunk_bytes());
  }
  return *on_gpu_;
}

GpuLane& Lane::gpu() {
  if (!gpu_) gpu_ = fabric_.gpu()->open_lane();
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
  auto flight = fabric_.transport().post(how);
  sends_.clear();
  receives_.clear();
  return flight;
}

Task Lane::land(Flight& flight) {
  auto deadline = Clock::now() + limits_.config.timeout;
  if (polling) {
    while (!flight.wait({})) {
      if (Clock::now() >= deadline) {
        // The application may have been away, so give the transport time to catch up.
        if (flight.wait({Clock::now() + std::chrono::milliseconds(100)})) break;
        time_out(flight);
      }
      co_await Park{{}, &parked_};
    }
  } else if (!flight.wait({deadline, awaited != nullptr && !*awaited})) {
    time_out(flight);
  }
}

void Lane::time_out(const Flight& flight) const {
  const std::vector<int> silent = flight.pending();
  std::string names;
  for (const Member& member : members_) {
    if (std::find(silent.begin(), silent.end(), member.address) == silent.end()) continue;
    names += concat(names.empty() ? "" : ", ", "rank ", member.name);
  }
  throw TimeoutError(concat("timed out after ", limits_.config.timeout.count(), " ms waiting for ",
                            names.empty() ? "its peers" : names));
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
