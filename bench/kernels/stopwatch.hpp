#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "codec/codec.hpp"

namespace qccl::bench {

/// Times work on the current GPU.
class Stopwatch {
 public:
  using Buffers = std::span<std::byte* const>;

  explicit Stopwatch(detail::Codec& codec);

  detail::Launch launch() const { return {stream_.get()}; }

  /// The median seconds of `work` on buffers of these sizes, which `prepare` has filled. Runs take
  /// turns on so many copies of the buffers that none stays in L2, and are replayed from a graph if
  /// that
  /// is faster, so that the host's time to launch them does not count.
  double seconds(std::span<const std::size_t> sizes, const std::function<void(Buffers)>& prepare,
                 const std::function<void(Buffers)>& work) const;

 private:
  detail::Codec& codec_;
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace qccl::bench
