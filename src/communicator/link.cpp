#include "communicator/link.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

#include "engine/plain_payload.hpp"
#include "format/layout.hpp"

namespace qccl::detail {
namespace {

// In seconds, from the cost model of docs/performance.md: what int8 adds for each value.
constexpr double cpu_cost_a_value = 0.05e-9;
constexpr double gpu_cost_a_value = 0.002e-9;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Replaces this rank's time by the slowest rank's.
Task take_longest(Agreement& agreement, Ranks ranks, double& seconds) {
  co_await agreement.share(to_note(seconds));
  for (int rank = 0; rank < ranks.size; ++rank)
    seconds = std::max(seconds, from_note<double>(agreement.note(rank)));
}

}  // namespace

Task measure_link(Lane& lane, Agreement& agreement, Workspace& workspace, Stream stream) {
  const Ranks ranks = lane.ranks();
  const auto peers = static_cast<std::size_t>(ranks.size - 1);
  // The first exchange warms the connections up. A slow link needs no long one.
  constexpr double long_enough = 0.02;
  double seconds = 0;
  for (std::size_t total = std::size_t{256} << 10;
       total <= std::size_t{16} << 20 && seconds < long_enough; total *= 4) {
    std::vector<Range> parts(peers + 1, {0, total / peers});
    Buffer zeros;
    zeros.pad_to(total);
    PlainPayload payload(workspace, stream, DType::uint8, zeros, zeros);
    // A reduction, so that what arrives is read even where it is only lent.
    const Plan plan = plan::reduce_scatter(ranks, parts, false);

    const auto start = Clock::now();
    co_await execute(lane, plan, payload);
    workspace.codec->synchronize(stream);
    seconds = seconds_since(start);
    co_await take_longest(agreement, ranks, seconds);
    lane.link_speed = 8 * static_cast<double>(total) / std::max(seconds, 1e-9);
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
  lane.hop_seconds = quickest;
}

bool compression_pays(const Lane& lane, Device device, DType dtype, std::size_t bytes) {
  const std::size_t count = bytes / bytes_of(dtype);
  const double saved =
      8 * static_cast<double>(bytes - encoded_bytes(int8, count)) / lane.link_speed;
  const double spent =
      static_cast<double>(count) * (device == Device::cpu ? cpu_cost_a_value : gpu_cost_a_value);
  // An exact call this small rides on the agreement, and so is a hop shorter.
  // An envelope's size varies with the transport, and with a given speed the choice must not.
  const Lane::Limits& limits = lane.limits();
  const bool fills_envelope = lane.ranks().size == 2 && limits.config.link_speed == 0;
  const bool rides = bytes <= (fills_envelope ? limits.inline_bytes : limits.small_bytes);
  return saved > spent + (rides ? lane.hop_seconds : 0);
}

}  // namespace qccl::detail
