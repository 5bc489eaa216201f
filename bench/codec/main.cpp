// Times the CPU codec on one thread, as the engine calls it: in steps that reuse their staging.

#include <benchmark/benchmark.h>
#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "codec/codec.hpp"
#include "codec/targets.hpp"
#include "format/layout.hpp"
#include "format/scalar.hpp"
#include "qccl/quantized.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

constexpr std::size_t step_values = std::size_t{1} << 16;
constexpr std::size_t small = (std::size_t{256} << 10) / sizeof(float);
constexpr std::size_t large = (std::size_t{64} << 20) / sizeof(float);
constexpr std::size_t odd = 1'000'003;
/// From this many bytes of fp32 on, stores may bypass the cache.
constexpr std::size_t streaming_from = std::size_t{16} << 20;

/// What a step reads and writes.
struct Work {
  std::string_view name;
  bool has_input;
  std::size_t encoded_terms;
  bool encodes;
  bool stores;
  bool feeds_back = false;
};

constexpr Work encode{"encode", true, 0, true, false};
constexpr Work decode{"decode", false, 1, false, true};
// An owner's step in an all_reduce of 2 or 8 ranks.
constexpr Work reduce2{"reduce2", true, 1, true, true};
constexpr Work reduce8{"reduce8", true, 7, true, true};
// An owner's step in a reduce_scatter.
constexpr Work sum2{"sum2", true, 1, false, true};
constexpr Work feedback{"feedback", true, 0, true, false, true};

/// Room for the largest case. It starts 16 bytes into a cache line, as large blocks from malloc do.
class Tensor {
 public:
  Tensor() { std::memset(data(), 0, large * sizeof(float)); }
  [[nodiscard]] std::byte* data() const { return memory_.get() + 16; }

 private:
  std::shared_ptr<std::byte> memory_ = allocate_host(large * sizeof(float) + 16);
};

struct Tensors {
  static const Tensors& shared() {
    static const Tensors tensors;
    return tensors;
  }

  Tensor input;
  Tensor output;
  Tensor residual;
};

void fill_normal(DType dtype, std::byte* to, std::size_t count) {
  std::minstd_rand random(1);
  std::normal_distribution<float> normal;
  const std::size_t size = bytes_of(dtype);
  constexpr std::size_t period = 4099;
  for (std::size_t i = 0; i < period; ++i) {
    const float value = normal(random);
    std::int32_t bits = scalar::bits(value);
    if (dtype == DType::float16) bits = scalar::to_half(value);
    if (dtype == DType::bfloat16) bits = scalar::to_bfloat(value);
    std::memcpy(to + i * size, &bits, size);
  }
  for (std::size_t i = period; i < count; i += period) {
    std::memcpy(to + i * size, to, std::min(period, count - i) * size);
  }
}

/// The least time that any of several runs took, which a busy machine disturbs least.
class BestTime {
 public:
  template <class Run>
  void time(const Run& run) {
    const auto start = std::chrono::steady_clock::now();
    run();
    benchmark::ClobberMemory();
    best_ = std::min<Seconds>(best_, std::chrono::steady_clock::now() - start);
  }
  [[nodiscard]] double seconds() const { return best_.count(); }

 private:
  using Seconds = std::chrono::duration<double>;
  Seconds best_ = Seconds::max();
};

double time_memcpy(const Tensors& tensors, std::size_t count) {
  BestTime best;
  for (std::size_t run = 0; run < 3 + 100 * small / count; ++run) {
    best.time(
        [&] { std::memcpy(tensors.output.data(), tensors.input.data(), count * sizeof(float)); });
  }
  return best.seconds();
}

template <class Run>
void report(benchmark::State& state, std::size_t count, const Run& run) {
  BestTime best;
  while (state.KeepRunning()) best.time(run);
  state.SetItemsProcessed(state.iterations() * static_cast<std::int64_t>(count));
  state.counters["best_us"] = best.seconds() * 1e6;
  state.counters["over_memcpy"] = best.seconds() / time_memcpy(Tensors::shared(), count);
}

void measure(benchmark::State& state, Work work, Format format, DType dtype, std::size_t count) {
  const Tensors& tensors = Tensors::shared();
  Codec& codec = *cpu_codec();
  fill_normal(dtype, tensors.input.data(), count);

  // Each term has a slot for whole steps and one for the last step, whose layout differs.
  const std::size_t slot = round_up(encoded_bytes(format, step_values), cache_line);
  const auto staging = codec.allocate((2 * work.encoded_terms + 1) * slot);
  std::byte* next_slot = staging.get() + slot;
  const auto make_terms = [&](std::size_t values) {
    std::vector<Term> terms(work.has_input ? 1 : 0);
    for (std::size_t t = 0; t < work.encoded_terms; ++t, next_slot += slot) {
      const Term input{tensors.input.data()};
      const FusedStep step{values, {&input, 1}, 1, next_slot};
      codec.fuse(format, dtype, {&step, 1}, {});
      terms.push_back({next_slot, true});
    }
    return terms;
  };
  std::vector<Term> whole = make_terms(step_values);
  std::vector<Term> last = make_terms(count % step_values);

  const Launch launch{.streaming = count * sizeof(float) >= streaming_from};
  const auto run = [&] {
    for (std::size_t first = 0; first < count; first += step_values) {
      std::vector<Term>& terms = count - first < step_values ? last : whole;
      if (work.has_input) terms[0].data = tensors.input.data() + bytes_of(dtype, first);
      FusedStep step{std::min(step_values, count - first), terms, static_cast<float>(terms.size())};
      if (work.encodes) step.encoded = staging.get();
      if (work.stores) step.stored = tensors.output.data() + bytes_of(dtype, first);
      if (work.feeds_back)
        step.residual = reinterpret_cast<float*>(tensors.residual.data()) + first;
      codec.fuse(format, dtype, {&step, 1}, launch);
    }
  };
  report(state, count, run);
}

/// The public functions, on a matrix.
void measure_scheme(benchmark::State& state, bool quantizes, const Scheme& scheme, DType dtype,
                    std::int64_t rows, std::int64_t columns) {
  const Tensors& tensors = Tensors::shared();
  const TensorView input(tensors.input.data(), dtype, {rows, columns});
  const TensorView output(tensors.output.data(), dtype, {rows, columns});
  fill_normal(dtype, tensors.input.data(), input.count());
  const QuantizedTensor tensor = quantize(input, scheme);
  report(state, input.count(),
         [&] { quantizes ? quantize_dynamic(input, tensor) : dequantize(tensor, output); });
}

void add_scheme(std::string_view name, const Scheme& scheme) {
  for (const bool quantizes : {true, false}) {
    for (const DType dtype : {DType::float32, DType::bfloat16}) {
      for (const auto& [rows, columns] : {std::pair(4096, 4096), {2011, 5003}, {128, 512}}) {
        const std::string full = concat(quantizes ? "quantize/" : "dequantize/", name, '/',
                                        to_string(dtype), '/', rows, 'x', columns);
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it.
        benchmark::RegisterBenchmark(full.c_str(), measure_scheme, quantizes, scheme, dtype, rows,
                                     columns)
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
}

void add(Work work, Format format, DType dtype, std::size_t count, const char* size) {
  const std::string name =
      concat(work.name, '/', to_string(format), '/', to_string(dtype), '/', size);
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it.
  benchmark::RegisterBenchmark(name.c_str(), measure, work, format, dtype, count)
      ->Unit(benchmark::kMicrosecond);
}

void add_all() {
  for (const Work& work : {encode, decode, reduce2, reduce8, sum2, feedback}) {
    for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
      for (const Format format : formats()) {
        add(work, format, dtype, small, "256KiB");
        add(work, format, dtype, large, "64MiB");
      }
    }
    for (const Encoding encoding : {Encoding::int8, Encoding::int4}) {
      for (const int block : {32, 64, 256}) {
        add(work, {encoding, block}, DType::float32, small, "256KiB");
      }
      add(work, {encoding}, DType::float32, odd, "1000003");
    }
  }
  add_scheme("mxfp8", mxfp8);
  add_scheme("mxfp4", mxfp4);
  add_scheme("nvfp4", nvfp4);
  add_scheme("fp8-tiles", {.codes = DType::float8_e4m3fn, .block_shape = {128, 128}});
  add_scheme("fp8-rows", {.codes = DType::float8_e4m3fn, .block_shape = {128}});
  add_scheme("int8-channels", {.axis = 0});
}

/// Takes --target=NAME out of the arguments, and makes the codec use that instruction set.
bool choose_target(int& argc, char** argv) {
  constexpr std::string_view flag = "--target=";
  std::string wanted;
  char** const end = std::remove_if(argv + 1, argv + argc, [&](std::string_view text) {
    if (text.starts_with(flag)) wanted = text.substr(flag.size());
    return text.starts_with(flag);
  });
  argc = static_cast<int>(end - argv);

  std::string names;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {  // The best is first.
    if (wanted.empty() || strcasecmp(wanted.c_str(), hwy::TargetName(target)) == 0) {
      hwy::SetSupportedTargetsForTest(target);
      benchmark::AddCustomContext("instruction_set", hwy::TargetName(target));
      return true;
    }
    names += concat(' ', hwy::TargetName(target));
  }
  std::fprintf(stderr, "qccl-codec-bench: no target \"%s\" here; choose one of:%s\n",
               wanted.c_str(), names.c_str());
  return false;
}

void print_help() {
  std::puts("qccl-codec-bench [--target=AVX3|AVX2|...]  (AVX3 is Highway's name for AVX-512)");
  std::puts("Cases are work/format/dtype/size, where the size is that of the values in fp32.");
  std::puts("For quantized tensors they are function/scheme/dtype/shape.");
  benchmark::PrintDefaultHelp();
}

}  // namespace
}  // namespace qccl::detail

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, qccl::detail::print_help);
  if (!qccl::detail::choose_target(argc, argv)) return 1;
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  qccl::detail::add_all();
  const std::size_t ran = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return ran == 0 ? 1 : 0;
}
