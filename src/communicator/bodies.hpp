#pragma once

#include <vector>

#include "engine/call.hpp"

// What each kind of call does on its lane: check, agree, then execute plans.
namespace qccl::detail {

/// Any collective, send or recv of plain tensors.
Task run_plain(Lane& lane, const Call& call, Outcome& outcome);

/// all_gather, broadcast, send or recv of quantized tensors. If their form is `allocated`, the
/// call's result is a std::vector<QuantizedTensor>.
Task move_quantized(Lane& lane, const Call& call, Outcome& outcome);

/// all_reduce of a quantized tensor.
Task reduce_quantized(Lane& lane, const Call& call, Outcome& outcome);

Task run_barrier(Lane& lane, const Call& call, Outcome& outcome);

/// The call's result is a Split.
Task run_split(Lane& lane, const Call& call, Outcome& outcome);

struct Split {
  int color;
  int key;
  /// The new group, which is empty if the color is negative.
  std::vector<Member> members;
  int rank = 0;
};

}  // namespace qccl::detail
