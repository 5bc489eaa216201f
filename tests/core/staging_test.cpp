// C10 at more ranks than a machine can run: one rank executes its plans with no peers behind it.

#include <algorithm>
#include <set>
#include <vector>

#include "communicator/routes.hpp"
#include "engine/dense_payload.hpp"
#include "engine/engine.hpp"
#include "support/catch.hpp"

namespace qccl::detail {
namespace {

/// Every transfer is done at once, and every receive reads as zeros.
class Void final : public Transport {
 public:
  Void(int size, bool lends) : size_(size), lends_(lends) {}

  int rank() const override { return 0; }
  int size() const override { return size_; }
  TransportTraits traits() const override { return {.cancellable = false, .lends = lends_}; }
  void abort() noexcept override {}

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    peak_bytes = std::max(peak_bytes, bytes_ += bytes);
    const auto memory = Transport::allocate(bytes);
    return {memory.get(), [this, memory, bytes](std::byte*) { bytes_ -= bytes; }};
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    for (const Message& each : batch.receives) std::fill_n(each.data, each.bytes, std::byte{});
    std::set<int> peers;
    for (const Message& each : batch.sends) peers.insert(each.peer);
    most_peers = std::max(most_peers, peers.size());
    return std::make_unique<Done>();
  }

  std::size_t peak_bytes = 0, most_peers = 0;

 private:
  struct Done final : Flight {
    bool wait(const Wait& /*how*/) override { return true; }
    std::vector<int> pending() const override { return {}; }
  };

  int size_;
  bool lends_;
  std::size_t bytes_ = 0;
};

TEST_CASE("1,024 ranks stay within the staging limit, and have few peers in flight") {
  constexpr int size = 1024;
  constexpr std::size_t count = std::size_t{24} << 20, part = count / size;
  const int ranks_a_host = GENERATE(1, 8);
  const bool lossy = GENERATE(false, true);
  CAPTURE(ranks_a_host, lossy);

  SharedTransport shared(std::make_unique<Void>(size, ranks_a_host > 1));
  std::vector<Member> members(size);
  std::vector<Range> parts(size);
  for (int rank = 0; rank < size; ++rank) {
    members[rank] = {rank, 0, rank, static_cast<std::uint64_t>(rank / ranks_a_host)};
    parts[rank] = {static_cast<std::size_t>(rank) * part, part};
  }
  const Config config;
  Team team(shared, members, 0, collective_limits(shared, config, size));
  CallContext context(team, Collective::all_reduce, 1, {});
  const Agreement envelopes(context, nullptr);

  const Format format = lossy ? int8 : exact;
  const SlotKind kind = lossy ? SlotKind::encoded : SlotKind::raw;
  const auto reduction = [&](Collective collective) {
    return reduction_plan(team,
                          {collective, DType::float32, Op::sum, format, lossy, count, 0, parts});
  };
  const auto encoded_from = lossy ? std::optional<std::size_t>(0) : std::nullopt;
  Buffer zeros;
  zeros.pad_to(4 * count);
  Workspace& workspace = team.workspace(Device::cpu);
  for (const Plan& plan :
       {reduction(Collective::all_reduce), reduction(Collective::reduce),
        reduction(Collective::reduce_scatter), gather_plan(team, parts, 4 * count, kind),
        broadcast_plan(team, count, 1, 4 * count, kind),
        plan::all_to_all(team.ranks(), team.hosts(), parts, parts, encoded_from, false)}) {
    DensePayload payload(workspace, nullptr, {DType::float32, Op::sum, format, size}, zeros, zeros);
    execute(context, plan, payload).await_resume();
    CHECK(context.take_bytes_sent() > 0);
  }

  const auto& transport = static_cast<const Void&>(shared.transport());
  CHECK(transport.peak_bytes + workspace.scratch.limit() <= config.staging_bytes);
  CHECK(transport.most_peers <= 33);
}

}  // namespace
}  // namespace qccl::detail
