#pragma once

#include <cstddef>

#include "engine/team.hpp"
#include "qccl/stats.hpp"

namespace qccl::detail {

/// What decides whether a call of dense tensors is compressed. All ranks have the same.
struct Signature {
  Collective collective;
  DType dtype;
  Op op;
  Format format;
  /// Of its largest buffer.
  std::size_t bytes;
  Device device;
};

/// Why the call travels exact although it names a format, or null.
ExactReason why_exact(const Team& team, const Signature& call);

}  // namespace qccl::detail
