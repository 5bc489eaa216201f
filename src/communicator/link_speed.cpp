#include "communicator/link_speed.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

#include "communicator/gpu_model.hpp"
#include "engine/dense_payload.hpp"
#include "engine/native.hpp"
#include "format/layout.hpp"

namespace qccl::detail {
namespace {

// In seconds, from the cost model of docs/performance.md: what int8 adds for each value.
constexpr double cpu_cost_a_value = 0.05e-9;
constexpr double gpu_cost_a_value = 0.002e-9;

/// In seconds. A slow link needs no large exchange to show its speed.
constexpr double long_enough = 0.02;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Replaces this rank's time by the slowest rank's.
Task take_longest(Agreement& agreement, Ranks ranks, double& seconds) {
  co_await agreement.share(to_note(seconds));
  for (int rank = 0; rank < ranks.size; ++rank)
    seconds = std::max(seconds, from_note<double>(agreement.note(rank)));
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
  for (std::size_t bytes = std::size_t{256} << 10; bytes <= most && seconds < latency + long_enough;
       bytes *= 4) {
    co_await time(bytes, seconds);
    const GpuModel model{context.team.hosts(), Collective::all_reduce, DType::float32, bytes};
    context.team.set_link({.speed = model.stock_bits() / std::max(seconds - latency, 1e-9)});
  }
}

Task measure_transport(CallContext& context, Agreement& agreement, Workspace& workspace,
                       Stream stream) {
  const Ranks ranks = context.team.ranks();
  const auto peers = static_cast<std::size_t>(ranks.size - 1);
  // The first exchange warms the connections up.
  double seconds = 0, speed = 0;
  for (std::size_t total = std::size_t{256} << 10;
       total <= std::size_t{16} << 20 && seconds < long_enough; total *= 4) {
    std::vector<Range> parts(peers + 1, {0, total / peers});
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
    speed = 8 * static_cast<double>(total) / std::max(seconds, 1e-9);
  }

  constexpr int trials = 5;
  double quickest = seconds;
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = Clock::now();
    co_await agreement.share({});
    co_await agreement.share({});
    quickest = std::min(quickest, seconds_since(start) / 2);
  }
  co_await take_longest(agreement, ranks, quickest);
  context.team.set_link({speed, quickest});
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
  if (context.team.clique() != nullptr) return measure_nccl(context, agreement, stream);
  return measure_transport(context, agreement, context.workspace(device), stream);
}

bool compression_pays(const Team& team, const Signature& call) {
  const bool pairwise = call.collective == Collective::all_to_all;
  if (team.clique() != nullptr && !pairwise) return pays_on_nccl(team, call);
  // Ranks may differ in all_to_all's size, so there the link alone decides.
  const std::size_t bytes = pairwise ? 2 * exact_below_bytes : call.bytes;
  const std::size_t count = bytes / bytes_of(call.dtype);
  const double saved =
      8 * static_cast<double>(bytes - encoded_bytes(int8, count)) / team.link().speed;
  const double spent = static_cast<double>(count) *
                       (call.device == Device::cpu ? cpu_cost_a_value : gpu_cost_a_value);
  // An exact call this small rides on the agreement, and so is a hop shorter.
  // An envelope's size varies with the transport, and with a given speed the choice must not.
  const Team::Limits& limits = team.limits();
  const bool fills_envelope = team.ranks().size == 2 && limits.config.link_speed == 0;
  const bool rides = bytes <= (fills_envelope ? limits.inline_bytes : limits.small_bytes);
  return saved > spent + (rides ? team.link().hop_seconds : 0);
}

}  // namespace qccl::detail
