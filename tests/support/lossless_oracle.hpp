#pragma once

#include <cstddef>
#include <span>
#include <vector>

// Reads frames a bit at a time, from the text of docs/lossless.md. It shares no code with the
// library.
namespace qccl::oracle {

/// The `size` bytes of the frame at the start of `bytes`, which then holds what follows the frame.
/// Throws std::out_of_range if the frame is malformed.
std::vector<std::byte> read_frame(std::span<const std::byte>& bytes, std::size_t size);

}  // namespace qccl::oracle
