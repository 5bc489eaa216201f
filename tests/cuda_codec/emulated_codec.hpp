#pragma once

#include <climits>
#include <memory>

#include "codec/codec.hpp"

namespace qccl::test {

/// The CUDA codec's own kernels and launch logic, run on host memory before each call returns. An
/// access that a GPU would refuse as misaligned aborts. Of each step of a launch, only the
/// `last_tiles` last thread blocks run.
std::shared_ptr<detail::Codec> emulated_cuda_codec(unsigned last_tiles = UINT_MAX);

}  // namespace qccl::test
