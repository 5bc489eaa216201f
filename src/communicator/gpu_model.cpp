#include "communicator/gpu_model.hpp"

#include <algorithm>
#include <cmath>

#include "format/layout.hpp"
#include "support/memory.hpp"

namespace qccl::detail {
namespace {

// The host's seconds.
constexpr double a_group = 35e-6, a_transfer = 0.5e-6, a_launch = 3e-6;
/// The GPU's, for one step between ranks.
constexpr double a_hop = 10e-6;
// Bytes a second: 80% of an H100's memory and of its NVLink, and what 8 of NCCL's channels move.
constexpr double memory_speed = 2.4e12, nvlink_speed = 360e9, transfer_speed = 160e9;
/// A chunk covers at least this much of a tensor, with the default staging memory.
constexpr std::size_t chunk_covers = std::size_t{50} << 20;

double all_but_one(int of) { return (of - 1.0) / of; }

/// The share of a tensor that goes over each link in one scatter or gather.
double crossing(const Hosts& hosts) {
  return hosts.size() == 1 ? all_but_one(hosts.largest())
                           : all_but_one(hosts.size()) / hosts.smallest();
}

/// How many of those NCCL makes.
int stock_phases(Collective collective) { return collective == Collective::all_reduce ? 2 : 1; }

/// How many a plan makes.
int phases(Collective collective) {
  return collective == Collective::broadcast ? 2 : stock_phases(collective);
}

}  // namespace

double GpuModel::stock_bits() const {
  return 8 * static_cast<double>(bytes) * stock_phases(collective) * crossing(hosts);
}

double GpuModel::stock() const {
  const double inside = static_cast<double>(bytes) * stock_phases(collective) *
                        all_but_one(hosts.largest()) / nvlink_speed;
  const double hops = 1 + stock_phases(collective) * std::log2(hosts.size());
  return hops * a_hop + std::max(stock_bits() / link_speed, inside);
}

double GpuModel::qccl(Format format, const GpuWork& work) const {
  const auto groups = static_cast<double>(work.groups), kernels = static_cast<double>(work.kernels);
  const double host =
      groups * a_group + static_cast<double>(work.transfers) * a_transfer + kernels * a_launch;
  if (format.encoding == Encoding::exact) return std::max(host, stock());

  // Nothing overlaps: kernels, transfers inside the host and transfers between hosts take turns.
  const auto raw = static_cast<double>(bytes);
  const auto encoded = static_cast<double>(encoded_bytes(format, bytes / bytes_of(dtype)));
  double gpu =
      groups * a_hop + kernels * a_launch + phases(collective) * (raw + encoded) / memory_speed +
      phases(collective) * crossing(hosts) * encoded / std::min(link_speed / 8, transfer_speed);
  if (hosts.two_level()) {
    const double summed = reduces(collective) ? raw : 0;
    const double spread = (phases(collective) - (reduces(collective) ? 1 : 0)) * encoded;
    gpu += all_but_one(hosts.largest()) * (summed + spread) / transfer_speed +
           2 * summed / memory_speed;
  }
  return std::max(host, gpu);
}

GpuWork GpuModel::compressed_work() const {
  const std::size_t chunks = ceil_div(bytes, chunk_covers);
  const auto rounds = static_cast<std::size_t>(phases(collective)) * (hosts.two_level() ? 2 : 1);
  const auto peers = static_cast<std::size_t>(hosts.size() + hosts.largest() - 2);
  return {1 + chunks * rounds, chunks * 2 * phases(collective) * peers,
          chunks * (phases(collective) + 2)};
}

}  // namespace qccl::detail
