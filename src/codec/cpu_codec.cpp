#include <algorithm>

#include "codec/cpu.hpp"
#include "codec/stream.hpp"
#include "support/memory.hpp"

namespace qccl::detail {
namespace {

class CpuCodec final : public Codec {
 public:
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override { return allocate_host(bytes); }

  void synchronize(Stream /*stream*/) override {}

  void copy(const std::byte* from, std::byte* to, std::size_t bytes, Launch launch) override {
    // Streaming ends with a fence, which takes longer than a short copy.
    constexpr std::size_t least_streamed = 4096;
    if (launch.streaming && bytes >= least_streamed) {
      stream_copy(from, to, bytes);
    } else {
      cached_copy(from, to, bytes);
    }
  }

  void zero(std::byte* to, std::size_t bytes, Launch /*launch*/) override {
    std::fill_n(to, bytes, std::byte{0});
  }

  void gather(const Strided& from, std::size_t first, std::size_t bytes, std::byte* to,
              Launch /*launch*/) override {
    cpu::gather(from, first, bytes, to);
  }

  void scatter(const std::byte* from, const Strided& to, std::size_t first, std::size_t bytes,
               Launch /*launch*/) override {
    cpu::scatter(from, to, first, bytes);
  }

  void fuse(Format format, DTypes dtypes, std::span<const FusedStep> steps,
            Launch launch) override {
    cpu::fuse(format, dtypes, steps, launch);
  }

  void equalize(const Rearrangement& job, Launch /*launch*/) override { cpu::equalize(job); }
  void restore(const Rearrangement& job, Launch /*launch*/) override { cpu::restore(job); }
  void report_peaks(const Arrangement& all, Launch /*launch*/) override { cpu::report_peaks(all); }
  void rescale(const Arrangement& all, Launch /*launch*/) override { cpu::rescale(all); }

  void reduce(DType dtype, Op op, std::span<const std::byte* const> terms, std::byte* to,
              std::size_t count, Launch /*launch*/) override {
    cpu::reduce(dtype, op, terms, to, count);
  }

  void weigh(DType dtype, std::span<const std::byte* const> terms, float weight, std::byte* to,
             std::size_t count, Launch /*launch*/) override {
    cpu::weigh(dtype, terms, weight, to, count);
  }

  void dequantize(std::span<const Codes> terms, float divisor, DType dtype, std::byte* to,
                  std::size_t count, Launch launch) override {
    cpu::dequantize(terms, divisor, dtype, to, count, launch);
  }

  void quantize(DType dtype, const std::byte* from, const Codes& to, std::size_t count,
                Launch launch) override {
    cpu::quantize(dtype, from, to, count, launch);
  }

  void observe(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
               std::size_t count, Launch launch) override {
    cpu::observe(dtype, from, codes, reach, count, launch);
  }

  void calibrate(DType dtype, const Reach* reach, const Codes& to, std::uint32_t* faults,
                 Launch /*launch*/) override {
    cpu::calibrate(dtype, reach, to, faults);
  }

  void inspect(const Codes& codes, std::uint32_t* faults, Launch launch) override {
    cpu::inspect(codes, faults, launch);
  }
};

}  // namespace

const std::shared_ptr<Codec>& cpu_codec() {
  static const std::shared_ptr<Codec> codec = std::make_shared<CpuCodec>();
  return codec;
}

}  // namespace qccl::detail
