// qccl-kernel-bench: the CUDA kernels' speed, as a share of a device-to-device copy's.

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "codec/codes/element.hpp"
#include "cuda/codec/codec.hpp"
#include "cuda/codec/runtime.hpp"
#include "format/layout.hpp"
#include "stopwatch.hpp"

namespace qccl::bench {
namespace {

using namespace detail;
using Buffers = Stopwatch::Buffers;

constexpr const char* usage = R"(usage: qccl-kernel-bench [--int8] [--csv]

Times the CUDA kernels on as many values as 512 MiB and 4 MiB of fp32 hold. A kernel's share is its
bytes read and written a second, over those of a device-to-device copy of that size.

  encode, decode  one tensor
  reduce          sums 8 encoded tensors and encodes the sum
  own             a rank's step in all_reduce: sums its tensor and 7 encoded ones, and writes the
                  sum both encoded and decoded
  dequantize      int8 codes with one scale and zero point

  --int8  only int8 and the dequantize, on fp32
  --csv   print kernel,format,dtype,values,microseconds,share
)";

/// The targets are for the first.
constexpr std::array counts{std::size_t{1} << 27, std::size_t{1} << 20};

struct Timing {
  double bandwidth() const { return static_cast<double>(bytes) / seconds; }

  double seconds;
  std::size_t bytes;
};

/// A kind of fused step.
struct Kernel {
  const char* name;
  bool has_input;
  std::size_t encoded_terms;
  bool encodes;
  bool stores;
};

constexpr std::array<Kernel, 4> kernels{{
    {"encode", true, 0, true, false},
    {"decode", false, 1, false, true},
    {"reduce", false, 8, true, false},
    {"own", true, 7, true, true},
}};

/// In percent, or 0 if there is none.
int target_of(const Kernel& kernel, Format format, DType dtype) {
  const bool headline = format == int8 && dtype == DType::float32;
  if (kernel.encoded_terms > 1) return headline ? 75 : 0;
  return headline ? 90 : 80;
}

class Workloads {
 public:
  Workloads() : codec_(cuda_codec(current_device())), stopwatch_(*codec_) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
      std::vector<std::byte>& sample = samples_[dtype];
      sample.resize(bytes_of(dtype, counts.back()));
      for (std::size_t i = 0; i < counts.back(); ++i)
        scalar::write_float(dtype, sample.data(), i, normal(random));
    }
  }

  Timing copy(std::size_t count) const {
    const std::size_t bytes = count * sizeof(float);
    return time(
        {bytes, bytes}, [&](Buffers at) { fill(DType::float32, at[0], count); },
        [&](Buffers at) { codec_->copy(at[0], at[1], bytes, launch()); });
  }

  Timing fuse(const Kernel& kernel, Format format, DType dtype, std::size_t count) const {
    const std::size_t plain = bytes_of(dtype, count);
    const std::size_t encoded = encoded_bytes(format, count);
    std::vector sizes{kernel.has_input ? plain : 0, kernel.encodes ? encoded : 0,
                      kernel.stores ? plain : 0};
    sizes.insert(sizes.end(), kernel.encoded_terms, encoded);
    const auto prepare = [&](Buffers at) {
      if (kernel.has_input) fill(dtype, at[0], count);
      fill_encoded(format, at.last(kernel.encoded_terms), count);
    };
    return time(sizes, prepare, [&](Buffers at) {
      std::vector<Term> terms;
      for (const std::byte* term : at.last(kernel.encoded_terms)) terms.push_back({term, true});
      if (kernel.has_input) terms.insert(terms.begin() + std::ssize(terms) / 2, {at[0]});
      const FusedStep step{count, terms, 1, kernel.encodes ? at[1] : nullptr,
                           kernel.stores ? at[2] : nullptr};
      codec_->fuse(format, dtype, {&step, 1}, launch());
    });
  }

  Timing dequantize(DType dtype, std::size_t count) const {
    static constexpr scalar::Parameters parameters{0.03F, -5};
    const auto prepare = [&](Buffers at) {
      fill(DType::float32, at[0], count / sizeof(float));  // Any bytes are codes.
      codec_->copy(reinterpret_cast<const std::byte*>(&parameters), at[2], sizeof parameters,
                   launch());
    };
    return time({count, bytes_of(dtype, count), sizeof parameters}, prepare, [&](Buffers at) {
      const Codes codes{.data = at[0], .scale = at[2], .zero_point = at[2] + sizeof(float)};
      codec_->dequantize({&codes, 1}, 1, dtype, at[1], count, launch());
    });
  }

 private:
  Launch launch() const { return stopwatch_.launch(); }

  Timing time(const std::vector<std::size_t>& sizes, const std::function<void(Buffers)>& prepare,
              const std::function<void(Buffers)>& work) const {
    return {stopwatch_.seconds(sizes, prepare, work), std::reduce(sizes.begin(), sizes.end())};
  }

  /// `count` is a power of two.
  void fill(DType dtype, std::byte* to, std::size_t count) const {
    const std::size_t bytes = bytes_of(dtype, count);
    std::size_t done = std::min(bytes, samples_.at(dtype).size());
    codec_->copy(samples_.at(dtype).data(), to, done, launch());
    for (; done < bytes; done *= 2) codec_->copy(to, to + done, done, launch());
  }

  void fill_encoded(Format format, Buffers buffers, std::size_t count) const {
    const auto values = codec_->allocate(count * sizeof(float));
    fill(DType::float32, values.get(), count);
    const Term term{values.get()};
    for (std::byte* to : buffers) {
      const FusedStep step{count, {&term, 1}, 1, to};
      codec_->fuse(format, DType::float32, {&step, 1}, launch());
    }
    codec_->synchronize(launch().stream);
  }

  std::shared_ptr<Codec> codec_;
  Stopwatch stopwatch_;
  std::map<DType, std::vector<std::byte>> samples_;
};

class Table {
 public:
  Table(const Workloads& workloads, bool csv) : csv_(csv) {
    std::ranges::transform(counts, copies_.begin(),
                           [&](auto count) { return workloads.copy(count); });
    if (csv_) return;
    cudaDeviceProp gpu{};
    check_cuda(cudaGetDeviceProperties(&gpu, current_device()), "naming the GPU");
    std::printf("%s copies %.0f GB/s at 512 MiB and %.0f GB/s at 4 MiB\n\n", gpu.name,
                copies_[0].bandwidth() / 1e9, copies_[1].bandwidth() / 1e9);
    std::printf("%-10s %-6s %-8s %11s %6s %9s %6s  %s\n", "kernel", "format", "dtype", "512 MiB us",
                "share", "4 MiB us", "share", "target at 512 MiB");
  }

  void add(const char* kernel, Format format, DType dtype, int target,
           const std::function<Timing(std::size_t)>& measure) const {
    const std::string format_name = to_string(format);
    const std::string dtype_name(to_string(dtype));
    std::array<double, counts.size()> microseconds{};
    std::array<double, counts.size()> percent{};
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const Timing timing = measure(counts[i]);
      microseconds[i] = timing.seconds * 1e6;
      percent[i] = 100 * timing.bandwidth() / copies_[i].bandwidth();
      if (!csv_) continue;
      std::printf("%s,%s,%s,%zu,%.3f,%.3f\n", kernel, format_name.c_str(), dtype_name.c_str(),
                  counts[i], microseconds[i], percent[i] / 100);
    }
    if (csv_) return;
    std::printf("%-10s %-6s %-8s %11.1f %5.1f%% %9.2f %5.1f%%", kernel, format_name.c_str(),
                dtype_name.c_str(), microseconds[0], percent[0], microseconds[1], percent[1]);
    if (target != 0) std::printf("  %d%% %s", target, percent[0] >= target ? "met" : "MISSED");
    std::printf("\n");
  }

 private:
  bool csv_;
  std::array<Timing, counts.size()> copies_{};
};

void run(bool only_int8, bool csv) {
  const std::span<const Format> timed = only_int8 ? std::span(&int8, 1) : formats();
  std::vector dtypes{DType::float32, DType::bfloat16, DType::float16};
  if (only_int8) dtypes.resize(1);
  const Workloads workloads;
  const Table table(workloads, csv);
  for (const Kernel& kernel : kernels) {
    for (const Format format : timed) {
      for (const DType dtype : dtypes) {
        table.add(kernel.name, format, dtype, target_of(kernel, format, dtype),
                  [&](std::size_t count) { return workloads.fuse(kernel, format, dtype, count); });
      }
    }
  }
  for (const DType dtype : dtypes) {
    table.add("dequantize", qint8, dtype, dtype == DType::float32 ? 90 : 80,
              [&](std::size_t count) { return workloads.dequantize(dtype, count); });
  }
}

}  // namespace
}  // namespace qccl::bench

int main(int argc, char** argv) {
  std::vector<std::string_view> flags(argv + 1, argv + argc);
  const bool only_int8 = std::erase(flags, "--int8") != 0;
  const bool csv = std::erase(flags, "--csv") != 0;
  if (!flags.empty()) {
    const bool asked = flags.front() == "--help" || flags.front() == "-h";
    std::fputs(qccl::bench::usage, asked ? stdout : stderr);
    return asked ? 0 : 2;
  }
  try {
    qccl::bench::run(only_int8, csv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "qccl-kernel-bench: %s\n", error.what());
    return 1;
  }
}
