#pragma once

#include <vector>

#include "cuda/codec/kernels.hpp"

namespace qccl::detail::gpu {

/// Thread blocks of tile_threads: `tiles` for each of `steps`.
struct Grid {
  unsigned tiles;
  unsigned steps;
};

/// The operations of a Codec that are kernels: which to launch, with what grid and arguments. A
/// GPU and its emulation on the host derive from it.
class KernelCodec : public Codec {
 public:
  void gather(const Strided& from, std::size_t first, std::size_t bytes, std::byte* to,
              Launch) final;
  void scatter(const std::byte* from, const Strided& to, std::size_t first, std::size_t bytes,
               Launch) final;
  void fuse(Format format, DTypes dtypes, std::span<const FusedStep> steps, Launch) final;
  void equalize(const Rearrangement& job, Launch) final;
  void restore(const Rearrangement& job, Launch) final;
  void report_peaks(const Arrangement& arrangement, Launch) final;
  void rescale(const Arrangement& arrangement, Launch) final;
  void reduce(DType dtype, Op op, std::span<const std::byte* const> terms, std::byte* to,
              std::size_t count, Launch) final;
  void weigh(DType dtype, std::span<const std::byte* const> terms, float weight, std::byte* to,
             std::size_t count, Launch) final;
  void dequantize(std::span<const Codes> terms, float divisor, DType dtype, std::byte* to,
                  std::size_t count, Launch) final;
  void quantize(DType dtype, const std::byte* from, const Codes& to, std::size_t count,
                Launch) final;
  void observe(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
               std::size_t count, Launch) final;
  void calibrate(DType dtype, const Reach* reach, const Codes& to, std::uint32_t* faults,
                 Launch) final;
  void inspect(const Codes& codes, std::uint32_t* faults, Launch) final;

 protected:
  explicit KernelCodec(Kernels kernels) : kernels_(std::move(kernels)) {}

  const Kernels& kernels() const { return kernels_; }

 private:
  /// Enqueues one of kernels(), with a copy of its arguments.
  virtual void enqueue(const void* kernel, Grid grid, const void* arguments, Stream stream) = 0;

  /// Runs at least `threads` threads for each step.
  void run(KernelKey key, std::size_t threads, std::size_t steps, const void* arguments,
           Stream stream);

  /// Puts `count` items in a list. Keep the result until the kernel that reads it is enqueued.
  template <class T, std::size_t capacity, class Item>
  [[nodiscard]] std::shared_ptr<std::byte> assign(List<T, capacity>& list, std::size_t count,
                                                  const Item& item, Stream stream);
  std::shared_ptr<std::byte> tabulate(std::span<const std::byte> bytes, Stream stream);

  // Each launches as many of the steps as fit its arguments, and returns how many.
  std::size_t convert(KernelKey key, unsigned shift, std::span<const FusedStep> steps,
                      Stream stream);
  std::size_t fuse_any(Encoding encoding, DTypes dtypes, unsigned shift,
                       std::span<const FusedStep> steps, Stream stream);

  void run_over(KernelKey key, std::span<const std::byte* const> terms, ReduceArguments& call,
                Stream stream);

  void move(const Strided& view, std::size_t first, std::size_t bytes, std::byte* flat,
            bool gathers, Launch launch);

  template <std::size_t capacity>
  void sum_codes(KernelKey key, std::span<const Codes> terms, float divisor, std::byte* to,
                 std::size_t count, Stream stream);

  Kernels kernels_;
};

}  // namespace qccl::detail::gpu
