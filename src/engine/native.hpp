#pragma once

#include "engine/agreement.hpp"
#include "engine/buffer.hpp"

// Calls that go whole to the transport's own collectives, with no plan and no staging.
namespace qccl::detail {

/// Before the agreement. Throws ArgumentError if the team would have to prepare for such a call
/// during a capture.
void propose_native(const CallContext& context, Agreement& agreement, const Buffer& input,
                    const Buffer& output);

/// Runs an agreed call, whose pointers it fills in. A buffer that is not contiguous takes a
/// temporary of its size, which lasts as long as the call's work on the stream.
Task run_native(CallContext& context, Agreement& agreement, NativeCall call, const Buffer& input,
                const Buffer& output);

}  // namespace qccl::detail
