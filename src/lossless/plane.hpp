#pragma once

#include <cstddef>

#include "lossless/kernels.hpp"

// The coded form of a plane, which docs/lossless.md defines.
namespace qccl::detail::lossless {

/// The spare memory that a plane of `count` bytes needs: for the words of its first level, which
/// are a plane in turn, and so on down.
constexpr std::size_t spare_bytes(std::size_t count) { return count / 4 + 4 * plane_padding; }

/// Spoils the plane.
void write_plane(Byte* plane, std::size_t count, Byte* spare, Writer& out);

/// Returns where the caller must put the bytes of a plane that is stored as it is, if they fit.
Byte* start_stored_plane(std::size_t count, Writer& out);

/// Returns the plane, which is in the input if it was stored as it is, and otherwise in `room`.
/// Throws Malformed.
const Byte* read_plane(Reader& in, std::size_t count, Byte* room, Byte* spare);

}  // namespace qccl::detail::lossless
