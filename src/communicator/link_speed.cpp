#include "communicator/link_speed.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

#include "communicator/gpu_model.hpp"
#include "communicator/routes.hpp"
#include "engine/dense_payload.hpp"
#include "engine/native.hpp"
#include "format/layout.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

// In seconds, from the cost model of docs/performance.md: what int8 adds for each value.
constexpr double cpu_cost_a_value = 0.05e-9;
constexpr double gpu_cost_a_value = 0.002e-9;

/// In seconds. A slow link needs no large exchange to show its speed.
constexpr double long_enough_on_nccl = 0.02, long_enough = 0.005;
constexpr double longest_believed = 24 * 60 * 60;
/// The hops that TCP's slow start adds to an exchange four times as large as the last.
constexpr int ramp_hops = 5;
/// In seconds: the hop that goes with a speed that is given.
constexpr double assumed_hop = 10e-6;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Replaces this rank's time by the slowest rank's.
Task take_longest(Agreement& agreement, Ranks ranks, double& seconds) {
  co_await agreement.share(to_note(seconds));
  for (int rank = 0; rank < ranks.size; ++rank) {
    const auto theirs = from_note<double>(agreement.note(rank));
    if (!(theirs >= 0 && theirs <= longest_believed))
      throw TransportError(concat("rank ", rank, " sent a malformed time"));
    seconds = std::max(seconds, theirs);
  }
}

/// The speed at which NCCL's own all_reduce, which is what `auto` has to beat, drives the link.
Task measure_nccl(CallContext& context, Agreement& agreement, Stream stream) {
  Workspace& workspace = context.workspace(Device::cuda);
  const auto time = [&](std::size_t bytes, double& seconds) -> Task {
    const Buffer zeros(std::span(workspace.staging.reserve(bytes), bytes));
    workspace.codec->zero(zeros.find(0, bytes), bytes, {stream});
    const NativeCall sum{.collective = Collective::all_reduce,
                         .dtype = DType::float32,
                         .count = bytes / sizeof(float),
                         .stream = stream};
    // The first call of a size may connect ranks, and leaves them in step.
    for (int call = 0; call < 2; ++call) {
      const auto start = Clock::now();
      co_await run_native(context, agreement, sum, zeros, zeros);
      workspace.codec->synchronize(stream);
      seconds = seconds_since(start);
    }
    co_await take_longest(agreement, context.team.ranks(), seconds);
  };

  double latency = 0, seconds = 0;
  co_await time(sizeof(float), latency);
  const std::size_t most = std::min(workspace.staging.limit(), std::size_t{64} << 20);
  for (std::size_t bytes = std::size_t{256} << 10;
       bytes <= most && seconds < latency + long_enough_on_nccl; bytes *= 4) {
    co_await time(bytes, seconds);
    const GpuModel model{context.team.hosts(), Collective::all_reduce, DType::float32, bytes};
    context.team.set_link({.speed = model.stock_bits() / std::max(seconds - latency, 1e-9)});
  }
}

/// Each rank talks only to the next and the previous, as that ring crosses any link that divides
/// them. Two exchanges in a row take two hops, whichever rank is ahead.
Task measure_hop(CallContext& context, Agreement& agreement) {
  const Ranks ranks = context.team.ranks();
  const int next = (ranks.rank + 1) % ranks.size;
  const int previous = (ranks.rank + ranks.size - 1) % ranks.size;
  std::byte* const memory = context.workspace(Device::cpu).staging.reserve(cache_line);
  *memory = {};

  Flights flights(context);
  std::array<Clock::time_point, 6> ends{Clock::now()};
  Clock::duration quickest = Clock::duration::max();
  for (std::size_t i = 1; i < ends.size(); ++i) {
    context.receive(next, memory + 1, 1);
    context.send(next, memory, 1);
    if (previous != next) {
      context.receive(previous, memory + 2, 1);
      context.send(previous, memory, 1);
    }
    flights.add(context.post({}));
    co_await flights.finish();
    ends[i] = Clock::now();
    if (i >= 2) quickest = std::min(quickest, ends[i] - ends[i - 2]);
  }
  Link link = context.team.link();
  link.hop = std::chrono::duration<double>(quickest).count() / 2;
  co_await take_longest(agreement, ranks, link.hop);
  context.team.set_link(link);
}

/// On a long link the figure is rough, as a few hops hide most of the time of the bytes.
Task measure_speed(CallContext& context, Agreement& agreement, Workspace& workspace,
                   Stream stream) {
  const Ranks ranks = context.team.ranks();
  Link link = context.team.link();
  const double ramp = ramp_hops * link.hop;
  // The first exchange warms the connections up.
  double seconds = 0;
  for (std::size_t total = std::size_t{256} << 10;
       total <= std::size_t{4} << 20 && seconds < long_enough + 2 * ramp; total *= 4) {
    std::vector<Range> parts(ranks.peers() + 1, {0, total / ranks.peers()});
    Buffer zeros;
    zeros.pad_to(total);
    DensePayload payload(workspace, stream, {DType::uint8}, zeros, zeros);
    // A reduction, so that what arrives is read even where it is only lent.
    const Plan plan = plan::reduce_scatter(ranks, parts, SlotKind::raw);

    const auto start = Clock::now();
    co_await execute(context, plan, payload);
    workspace.codec->synchronize(stream);
    seconds = seconds_since(start);
    co_await take_longest(agreement, ranks, seconds);
    link.speed = 8 * static_cast<double>(total) / std::max({seconds - ramp, seconds / 2, 1e-9});
  }
  context.team.set_link(link);
}

Task measure_transport(CallContext& context, Agreement& agreement, Workspace& workspace,
                       Stream stream) {
  if (context.team.link().hop == 0) co_await measure_hop(context, agreement);
  if (context.team.link().speed == 0) co_await measure_speed(context, agreement, workspace, stream);
}

bool pays_on_nccl(const Team& team, const Signature& call) {
  // Its results travel exact, so it sends more than NCCL does.
  if (call.collective == Collective::reduce) return false;
  const GpuModel model{team.hosts(), call.collective, call.dtype, call.bytes, team.link().speed};
  // The margin is for the model's errors.
  return 1.1 * model.qccl(int8, model.compressed_work()) < model.stock();
}

}  // namespace

Task measure_link(CallContext& context, Agreement& agreement, Device device, Stream stream) {
  context.lossless = {};  // The probe's zeros would shrink to nothing.
  if (context.team.clique() != nullptr) return measure_nccl(context, agreement, stream);
  return measure_transport(context, agreement, context.workspace(device), stream);
}

Task survey_link(CallContext& context) {
  Agreement agreement(context, nullptr);
  co_await measure_link(context, agreement, Device::cpu, nullptr);
}

bool compression_pays(const Team& team, const Signature& call) {
  const bool pairwise = call.collective == Collective::all_to_all;
  const bool transfer = call.collective == Collective::send || call.collective == Collective::recv;
  if (team.clique() != nullptr && !pairwise && !transfer) return pays_on_nccl(team, call);
  // Ranks may differ in all_to_all's size, so there the link alone decides.
  const std::size_t bytes = pairwise ? 2 * exact_below_bytes : call.bytes;
  const std::size_t count = bytes / bytes_of(call.dtype);
  const std::size_t encoded = encoded_bytes(int8, count);
  const double spent = static_cast<double>(count) *
                       (call.device == Device::cpu ? cpu_cost_a_value : gpu_cost_a_value);

  // With a given speed, the choice must depend neither on a clock nor on the transport.
  const Team::Limits& limits = team.limits();
  const bool given = limits.config.link_speed != 0;
  Link link = team.link();
  if (given)
    link.hop =
        limits.config.round_trip.count() != 0 ? hop_of(limits.config.round_trip) : assumed_hop;
  if (call.collective != Collective::all_reduce)
    return link.seconds(0, encoded) + spent < link.seconds(0, bytes);

  const RouteModel model{link, team.ranks(), given ? limits.small_bytes : limits.inline_bytes};
  const double lossy =
      encodes_whole(team.ranks(), bytes, encoded) ? model.direct(encoded) : model.sharded(encoded);
  return lossy + spent < std::min(model.direct(bytes), model.sharded(bytes));
}

}  // namespace qccl::detail
