#include "engine/team.hpp"

#include <algorithm>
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

/// A team may be part of a larger one, and have none of its network.
Link link_of(const SharedTransport& shared, const Hosts& hosts, std::size_t ranks,
             const Team::Limits& limits) {
  const TransportTraits& traits = shared.traits();
  if (ranks == 1 || shared.stream_ordered() != nullptr || (traits.lends && hosts.size() == 1) ||
      (traits.in_process && limits.link.hop == 0)) {
    return {.speed = limits.config.link_speed};
  }
  return {limits.link.speed, limits.link.hop, true};
}

}  // namespace

std::vector<int> addresses_of(std::span<const Member> members) {
  std::vector<int> addresses(members.size());
  std::ranges::transform(members, addresses.begin(), &Member::address);
  return addresses;
}

Team::Team(SharedTransport& shared, std::vector<Member> members, int rank, const Limits& limits)
    : shared_(shared),
      members_(std::move(members)),
      rank_(rank),
      hosts_(hosts_of(members_)),
      limits_(limits),
      link_(link_of(shared, hosts_, members_.size(), limits)),
      followers_envelopes_(staging_of(shared.transport()),
                           link_.networked ? limits.host_budget / 16 : 0),
      host_(Device::cpu, cpu_codec(), staging_of(shared.transport()),
            budget_of(limits.host_budget - followers_envelopes_.limit()),
            shared.chunk_bytes(limits.config)),
      envelopes_(staging_of(shared.transport()), 0) {
  if (shared.stream_ordered() == nullptr) return;
  clique_ = shared.stream_ordered()->clique(wire(), addresses_of(members_));
  std::vector<int> channels(members_.size());
  std::ranges::transform(members_, channels.begin(), &Member::channel);
  identity_ = hash_bytes(std::as_bytes(std::span(channels)));
}

Budget Team::budget_of(std::size_t bytes) const {
  return link_.is_long() ? Budget::for_long_links(bytes) : Budget::balanced(bytes);
}

Workspace& Team::workspace(Device device) {
  if (device == Device::cpu) return host_;
  if (shared_.gpu() == nullptr) {
    reject(
        "a tensor is on a GPU, and this transport serves only the CPU; wrap it in qccl::with_cuda");
  }
  if (!on_gpu_) {
    const std::shared_ptr<Codec>& codec = shared_.gpu()->codec();
    const std::size_t chunk_bytes = limits_.config.chunk_bytes;
    on_gpu_.emplace(
        device, codec, [codec](std::size_t bytes) { return codec->allocate(bytes); },
        clique_ != nullptr ? Budget::for_large_chunks(limits_.gpu_budget)
                           : budget_of(limits_.gpu_budget),
        chunk_bytes != 0 ? chunk_bytes : shared_.gpu()->chunk_bytes());
  }
  return *on_gpu_;
}

GpuEndpoint& Team::gpu() {
  if (!gpu_) gpu_ = shared_.gpu()->open_endpoint(framer_, budget_of(limits_.gpu_budget).staging);
  return *gpu_;
}

void Team::send(int peer, std::byte* data, std::size_t bytes, Frame* frame) {
  framer_.sends.push_back(frame);
  sends_.push_back({members_[peer].address, members_[peer].channel, data, bytes});
}

void Team::receive(int peer, std::byte* data, std::size_t bytes, bool borrow, Frame* frame) {
  framer_.receives.push_back(frame);
  receives_.push_back({members_[peer].address, members_[rank_].channel, data, bytes, borrow});
}

std::unique_ptr<Flight> Team::post(Batch how) {
  if (sends_.empty() && receives_.empty()) return nullptr;
  how.sends = sends_;
  how.receives = receives_;
  auto flight = how.device == Device::cpu ? framer_.post(how) : gpu().post(how);
  sends_.clear();
  receives_.clear();
  framer_.sends.clear();
  framer_.receives.clear();
  return flight;
}

std::vector<int> Team::unposted() const {
  std::vector<int> peers;
  for (const auto* messages : {&sends_, &receives_}) {
    for (const Message& message : *messages) peers.push_back(message.peer);
  }
  return peers;
}

}  // namespace qccl::detail
