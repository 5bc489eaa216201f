#pragma once

#include "engine/agreement.hpp"
#include "engine/call_context.hpp"
#include "engine/payload.hpp"
#include "engine/task.hpp"

namespace qccl::detail {

/// Runs a plan, chunk by chunk, so that the steps of some chunks overlap the transfers of others.
/// If `carrier` is given, it has already delivered the slots that fit an envelope.
Task execute(CallContext& context, const Plan& plan, Payload& payload,
             const Agreement* carrier = nullptr);

}  // namespace qccl::detail
