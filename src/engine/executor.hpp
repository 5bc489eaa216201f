#pragma once

#include "engine/agreement.hpp"
#include "engine/lane.hpp"
#include "engine/payload.hpp"
#include "engine/task.hpp"

namespace qccl::detail {

/// Runs a plan as a pipeline of chunks, so that the steps of some overlap the transfers of others.
/// If `carrier` is given, it has already delivered the slots that fit an envelope.
Task execute(Lane& lane, const Plan& plan, Payload& payload, const Agreement* carrier = nullptr);

}  // namespace qccl::detail
