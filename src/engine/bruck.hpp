#pragma once

#include <cstddef>
#include <span>

#include "engine/call_context.hpp"
#include "engine/task.hpp"

namespace qccl::detail {

/// Above this many ranks, an agreement takes log2(ranks) messages each rather than ranks - 1.
inline constexpr int bruck_above = 8;

/// Gives every rank every rank's record: a descriptor whose `offer` is the length of the payload
/// that follows, together at most `stride` bytes.
///
/// `memory` starts with this rank's record and has room for all. `records` gets where each is.
Task bruck_all_gather(CallContext& context, std::byte* memory, std::size_t stride,
                      std::span<std::byte*> records);

}  // namespace qccl::detail
