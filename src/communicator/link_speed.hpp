#pragma once

#include "communicator/exactness.hpp"
#include "engine/agreement.hpp"
#include "engine/call_context.hpp"

// How a team learns about its link, and what the format `auto` makes of that.
namespace qccl::detail {

/// Measures whichever of the link's figures the settings do not give. All ranks get the worst of
/// each. A network is measured when its ranks connect, and any other link when `auto` needs it.
Task measure_link(CallContext& context, Agreement& agreement, Device device, Stream stream);
/// The same, as a call of its own on the host.
Task survey_link(CallContext& context);

/// Whether int8 is quicker than exact for a call, on a team whose link's speed is known.
bool compression_pays(const Team& team, const Signature& call);

}  // namespace qccl::detail
