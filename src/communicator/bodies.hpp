#pragma once

#include <vector>

#include "engine/call.hpp"
#include "qccl/communicator.hpp"

// What each kind of call does on its team: check, agree, then execute plans.
namespace qccl::detail {

/// Any collective, send or recv of dense tensors.
Task run_dense(CallContext& context, const Call& call, Outcome& outcome);

/// all_gather, broadcast, send or recv of quantized tensors, into the call's outputs or into new
/// tensors, which are `allocated`.
Task move_quantized(CallContext& context, const Call& call, Outcome& outcome);
Task move_into_new(CallContext& context, const Call& call, Outcome& outcome,
                   std::vector<QuantizedTensor>& allocated);

/// all_to_all of rows. A dispatch has the last two arguments.
Task exchange_rows(CallContext& context, const Call& call, Outcome& outcome,
                   const Arrival* arrival = nullptr, Dispatched* dispatched = nullptr);

/// all_reduce or reduce_scatter of a quantized tensor.
Task reduce_quantized(CallContext& context, const Call& call, Outcome& outcome);

Task run_barrier(CallContext& context, const Call& call, Outcome& outcome);

struct Split {
  int color;
  int key;
  /// The new group, which is empty if the color is negative.
  std::vector<Member> members;
  int rank = 0;
};

Task run_split(CallContext& context, const Call& call, Split& split);

}  // namespace qccl::detail
