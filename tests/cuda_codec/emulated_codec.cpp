#include "cuda_codec/emulated_codec.hpp"

#include <algorithm>
#include <stdexcept>

#include "codec/float_environment.hpp"
#include "cuda/codec/catalog.hpp"
#include "cuda/codec/kernel_codec.hpp"
#include "support/memory.hpp"

namespace qccl::test {
namespace {

using namespace detail;
using gpu::Int;

/// Runs the threads of a thread block one after another. A thread that waits for its neighbours
/// calls the next one, so their stack frames nest and the last of them completes the exchange.
class Tile {
 public:
  using Body = void (*)(const void* arguments, gpu::Thread, Tile&);

  Tile(Body body, const void* arguments, gpu::Thread first)
      : body_(body), arguments_(arguments), first_(first) {}

  void run() {
    while (started_ < gpu::tile_threads) start_next();
  }

  template <std::size_t size>
  std::array<Int, size> max(std::array<Int, size> x, unsigned width) {
    const unsigned lane = started_ - 1;
    if (lane % width != waiting_ || exchanged_ > lane) fail();
    for (std::size_t k = 0; k < size; ++k) {
      maxima_.at(k) = waiting_ == 0 ? x[k] : std::max(maxima_[k], x[k]);
    }
    exchanged_ = lane + 1;
    waiting_ = (waiting_ + 1) % width;
    if (waiting_ != 0) start_next();
    if (waiting_ != 0) fail();
    std::copy_n(maxima_.begin(), size, x.begin());
    return x;
  }

 private:
  void start_next() { body_(arguments_, {first_.index + started_++, first_.step}, *this); }

  [[noreturn]] static void fail() {
    throw std::logic_error("neighbouring lanes must all exchange once, or all not");
  }

  Body body_;
  const void* arguments_;
  gpu::Thread first_;
  unsigned started_ = 0;
  unsigned exchanged_ = 0;
  unsigned waiting_ = 0;
  std::array<Int, 2> maxima_{};
};

struct EmulatedCatalog {
  template <class Kernel>
  static void run(const void* arguments, gpu::Thread thread, Tile& tile) {
    Kernel::run(*static_cast<const typename Kernel::Arguments*>(arguments), thread, tile);
  }

  template <class Kernel>
  void add(gpu::KernelKey key) {
    static constexpr Tile::Body body = run<Kernel>;
    kernels.emplace(key, &body);
  }

  gpu::Kernels kernels;
};

class EmulatedCodec final : public gpu::KernelCodec {
 public:
  EmulatedCodec(gpu::Kernels kernels, unsigned last_tiles)
      : KernelCodec(std::move(kernels)), last_tiles_(last_tiles) {}

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void synchronize(Stream /*stream*/) override {}
  void copy(const std::byte* from, std::byte* to, std::size_t bytes, Launch /*launch*/) override {
    std::copy_n(from, bytes, to);
  }
  void zero(std::byte* to, std::size_t bytes, Launch /*launch*/) override {
    std::fill_n(to, bytes, std::byte{0});
  }

 private:
  // Backwards, since a GPU promises no order.
  void enqueue(const void* kernel, gpu::Grid grid, const void* arguments,
               Stream /*stream*/) override {
    const DefaultFloatEnvironment environment;
    for (unsigned step = grid.steps; step-- > 0;) {
      for (unsigned done = 0; done < std::min(grid.tiles, last_tiles_); ++done) {
        const std::size_t tile = grid.tiles - 1 - done;
        Tile(*static_cast<const Tile::Body*>(kernel), arguments, {tile * gpu::tile_threads, step})
            .run();
      }
    }
  }

  unsigned last_tiles_;
};

}  // namespace

std::shared_ptr<Codec> emulated_cuda_codec(unsigned last_tiles) {
  EmulatedCatalog catalog;
  gpu::list_format_kernels(catalog);
  gpu::list_tensor_kernels(catalog);
  return std::make_shared<EmulatedCodec>(std::move(catalog.kernels), last_tiles);
}

}  // namespace qccl::test
