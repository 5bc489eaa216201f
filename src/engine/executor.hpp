#pragma once

#include "engine/agreement.hpp"
#include "engine/call_context.hpp"
#include "engine/payload.hpp"
#include "engine/task.hpp"

namespace qccl::detail {

/// Runs a plan as a pipeline, so that the steps of some chunks overlap the transfers of others.
///
/// A chunk is the same stretch of each of the plan's ranges, small enough for staging memory. Each
/// chunk goes through all the plan's rounds. Time moves in ticks: in each, a new chunk does round
/// 0, and older chunks do later rounds, `lag` ticks after their last. A round's transfers start
/// together as a batch, or with very many peers in several waves. A row holds the memory and the
/// batches of one chunk, and is used again once that chunk has finished.
///
/// If `carrier` is given, it has already delivered the slots that fit an envelope.
Task execute(CallContext& context, const Plan& plan, Payload& payload,
             const Agreement* carrier = nullptr);

}  // namespace qccl::detail
