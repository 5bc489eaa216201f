#pragma once

#include <span>

#include "cuda/codec/arguments.hpp"

namespace qccl::detail::gpu {

/// Steps that one kernel can tell apart by their number alone.
struct StepRun {
  unsigned steps = 1;
  Strides strides{};
};

/// The longest run that `steps` start with, of at most `most`.
StepRun run_of(std::span<const FusedStep> steps, std::size_t most);

}  // namespace qccl::detail::gpu
