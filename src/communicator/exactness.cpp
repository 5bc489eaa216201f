#include "communicator/exactness.hpp"

#include "communicator/link_speed.hpp"
#include "format/layout.hpp"

namespace qccl {

ExactReason why_exact(Collective collective, DType dtype, Op op, Format format, std::size_t bytes,
                      int ranks, std::size_t exact_below) {
  if (format.encoding == Encoding::exact) return nullptr;
  if (!is_compressible(dtype) || detail::code_bits(format.encoding) >= bits_of(dtype)) {
    return &ExactCalls::dtype;
  }
  if (reduces(collective) && op > Op::avg) return &ExactCalls::op;
  // all_to_all decides pair by pair.
  const bool small = bytes < exact_below && collective != Collective::all_to_all;
  return ranks == 1 || small ? &ExactCalls::size : nullptr;
}

/// NCCL's floating MIN and MAX drop NaN, its PRODUCT rounds at each rank, and its integer AVG
/// overflows.
bool nccl_reduces(DType dtype, Op op) {
  using enum DType;
  if (is_compressible(dtype) || dtype == float64) return op <= Op::avg;
  const bool known = dtype == DType::int8 || dtype == uint8 || dtype == int32 || dtype == uint32 ||
                     dtype == int64 || dtype == uint64;
  return known && op != Op::avg;
}

ExactReason detail::why_exact(const Team& team, const Signature& call) {
  const auto& [collective, dtype, op, format, bytes, device] = call;
  const ExactReason reason =
      qccl::why_exact(collective, dtype, op, format, bytes, team.ranks().size,
                      team.limits().config.exact_below_bytes);
  if (reason != nullptr || !format.adaptive) return reason;
  // A send never stops to measure its link, and one that is not a network is taken to be fast.
  const bool transfer = collective == Collective::send || collective == Collective::recv;
  if (transfer && !team.link().networked && team.limits().config.link_speed == 0) {
    return &ExactCalls::link;
  }
  if (team.link().speed == 0) return nullptr;
  return compression_pays(team, call) ? nullptr : &ExactCalls::link;
}

}  // namespace qccl
