#include "cuda/codec/kernel_codec.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>

#include "cuda/codec/runs.hpp"
#include "format/check.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl::detail::gpu {
namespace {

/// The limit of a grid's second dimension.
constexpr std::size_t most_steps = 65535;

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

bool is_vector_aligned(const void* pointer) { return address_of(pointer) % vector_bytes == 0; }

/// The threads that cover `count` values, in whole spans of 2^shift.
std::size_t threads_for(std::size_t count, unsigned shift) {
  return round_up(count, std::size_t{1} << shift) / lane_values;
}

void check_values(DType dtype) {
  if (!is_compressible(dtype)) reject("this codec operation does not take ", to_string(dtype));
}

/// The leanest kernel that can run a step.
Job job_for(const FusedStep& step) {
  if (step.terms.size() != 1 || step.divisor != 1 || step.weight != 1 || step.residual != nullptr)
    return Job::fuse;
  const Term term = step.terms.front();
  if (term.encoded) {
    const bool decodes = step.encoded == nullptr && step.stored != nullptr;
    return decodes && is_vector_aligned(term.data) ? Job::decode : Job::fuse;
  }
  const bool encodes = step.encoded != nullptr && step.stored == nullptr;
  return encodes && is_vector_aligned(step.encoded) ? Job::encode : Job::fuse;
}

/// For a run that starts with `step`, whose terms are added to the list.
FuseArguments::Run arguments_of(const FusedStep& step, StepRun run,
                                std::vector<const std::byte*>& terms) {
  const auto listed = [&] { return static_cast<unsigned>(terms.size()); };
  FuseArguments::Run result{.count = step.count,
                            .encoded = step.encoded,
                            .stored = step.stored,
                            .residual = reinterpret_cast<std::byte*>(step.residual),
                            .first = listed(),
                            .input_at = UINT_MAX,
                            .own_at = UINT_MAX,
                            .divisor = step.divisor,
                            .weight = step.weight,
                            .steps = run.steps,
                            .strides = run.strides,
                            .averages = step.averages(),
                            .aligned = true};
  for (const Term& term : step.terms) {
    if (term.encoded) {
      terms.push_back(term.data);
      result.aligned &= is_vector_aligned(term.data);
    } else {
      result.input = term.data;
      result.input_at = listed();
    }
  }
  result.last = listed();
  if (step.host) {
    result.own_at = listed() + static_cast<unsigned>(step.host->own);
    terms.insert(terms.end(), step.host->others.begin(), step.host->others.end());
  }
  result.end = listed();
  return result;
}

/// The base-2 logarithm of the spans that suit these codes: the longest, unless many would
/// straddle two groups and shorter ones would not.
unsigned span_shift(const Codes& codes) {
  constexpr unsigned longest = 7;
  constexpr std::size_t rarely_straddled = std::size_t{256} << longest;
  // Where each value has a scale of its own, it is the end of a row that a span must not straddle.
  const Grouping& grouping = codes.grouping;
  const std::size_t run = grouping.run() == 1 ? grouping.row() : grouping.run();
  const auto aligned = static_cast<unsigned>(std::countr_zero(run | grouping.row() | codes.phase));
  const bool shortens = run < rarely_straddled && aligned >= lane_shift;
  return shortens ? std::min(aligned, longest) : longest;
}

QuantizeArguments arguments_of(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
                               std::size_t count) {
  check_values(dtype);
  return {from, count, span_shift(codes), dtype, codes, reach};
}

}  // namespace

void KernelCodec::run(KernelKey key, std::size_t threads, std::size_t steps, const void* arguments,
                      Stream stream) {
  const auto kernel = kernels_.find(key);
  if (kernel == kernels_.end()) reject("this codec operation does not take ", to_string(key.dtype));
  const std::size_t tiles = ceil_div(threads, tile_threads);
  if (tiles > INT_MAX) reject("a kernel of ", threads, " threads is too large for a GPU");
  if (tiles == 0) return;
  enqueue(kernel->second, {static_cast<unsigned>(tiles), static_cast<unsigned>(steps)}, arguments,
          stream);
}

template <class T, std::size_t capacity, class Item>
std::shared_ptr<std::byte> KernelCodec::assign(List<T, capacity>& list, std::size_t count,
                                               const Item& item, Stream stream) {
  std::vector<T> overflow(count > capacity ? count : 0);
  T* const items = overflow.empty() ? list.items.data() : overflow.data();
  for (std::size_t i = 0; i < count; ++i) items[i] = item(i);
  auto table = overflow.empty() ? nullptr : tabulate(std::as_bytes(std::span(overflow)), stream);
  list.table = reinterpret_cast<const T*>(table.get());
  return table;
}

// Kernels write the table, as a captured copy would read the host's memory again at each replay.
std::shared_ptr<std::byte> KernelCodec::tabulate(std::span<const std::byte> bytes, Stream stream) {
  auto table = borrow(bytes.size(), stream);
  FillArguments part{reinterpret_cast<std::uint64_t*>(table.get())};
  for (; !bytes.empty(); part.to += part.count) {
    const std::size_t size = std::min(bytes.size(), sizeof part.words);
    std::memcpy(part.words.data(), bytes.data(), size);
    part.count = size / sizeof(std::uint64_t);
    run({Job::fill}, part.count, 1, &part, stream);
    bytes = bytes.subspan(size);
  }
  return table;
}

void KernelCodec::fuse(Format format, DTypes dtypes, std::span<const FusedStep> steps,
                       Launch launch) {
  check(format);
  check_values(dtypes.input);
  if (format.encoding == Encoding::exact) reject("the codec cannot encode in ", to_string(format));
  if (steps.empty()) return;
  const Job first = job_for(steps.front());
  const bool alike = std::ranges::all_of(steps, [&](const auto& s) { return job_for(s) == first; });
  const KernelKey key{alike ? first : Job::fuse,
                      first == Job::encode ? dtypes.input : dtypes.output, format.encoding};
  const auto shift = static_cast<unsigned>(std::countr_zero(static_cast<unsigned>(format.block)));
  while (!steps.empty()) {
    steps = steps.subspan(key.job == Job::fuse
                              ? fuse_any(key.encoding, dtypes, shift, steps, launch.stream)
                              : convert(key, shift, steps, launch.stream));
  }
}

std::size_t KernelCodec::convert(KernelKey key, unsigned shift, std::span<const FusedStep> steps,
                                 Stream stream) {
  ConvertArguments call{shift};
  std::size_t taken = 0;
  std::size_t longest = 0;
  for (ConvertArguments::Run& next : call.steps.runs) {
    if (taken == std::min(steps.size(), most_steps)) break;
    const FusedStep& step = steps[taken];
    const auto [length, strides] = run_of(steps.subspan(taken), most_steps - taken);
    const bool encodes = key.job == Job::encode;
    next = {.from = step.terms.front().data,
            .to = encodes ? step.encoded : step.stored,
            .count = step.count,
            .begin = static_cast<unsigned>(taken),
            .steps = length,
            .from_stride = encodes ? strides.input : strides.terms,
            .to_stride = encodes ? strides.encoded : strides.stored};
    taken += length;
    longest = std::max(longest, step.count);
  }
  run(key, threads_for(longest, shift), taken, &call, stream);
  return taken;
}

std::size_t KernelCodec::fuse_any(Encoding encoding, DTypes dtypes, unsigned shift,
                                  std::span<const FusedStep> steps, Stream stream) {
  FuseArguments call{shift, dtypes};
  std::size_t taken = 0;
  std::size_t longest = 0;
  std::vector<const std::byte*> terms;
  for (FuseArguments::Run& next : call.steps.runs) {
    if (taken == std::min(steps.size(), most_steps)) break;
    next = arguments_of(steps[taken], run_of(steps.subspan(taken), most_steps - taken), terms);
    if (taken != 0 && terms.size() > call.terms.capacity) {
      terms.resize(next.first);
      break;
    }
    next.begin = static_cast<unsigned>(taken);
    longest = std::max(longest, next.count);
    taken += next.steps;
  }
  const auto table = assign(call.terms, terms.size(), [&](auto i) { return terms[i]; }, stream);
  run({.job = Job::fuse, .encoding = encoding}, threads_for(longest, shift), taken, &call, stream);
  return taken;
}

void KernelCodec::equalize(const Rearrangement& job, Launch launch) {
  check_values(job.dtype);
  run({Job::equalize}, job.count / least_alignment, 1, &job, launch.stream);
}

void KernelCodec::restore(const Rearrangement& job, Launch launch) {
  check_values(job.dtype);
  run({Job::restore}, job.count / least_alignment, 1, &job, launch.stream);
}

void KernelCodec::report_peaks(const Arrangement& arrangement, Launch launch) {
  run({Job::report_peaks}, arrangement.scales.count, 1, &arrangement, launch.stream);
}

void KernelCodec::rescale(const Arrangement& arrangement, Launch launch) {
  run({Job::rescale}, arrangement.scales.count, 1, &arrangement, launch.stream);
}

void KernelCodec::reduce(DType dtype, Op op, std::span<const std::byte* const> terms, std::byte* to,
                         std::size_t count, Launch launch) {
  if (dtype == DType::boolean && op == Op::avg) reject("AVG cannot reduce bool");
  ReduceArguments call{to, count, static_cast<unsigned>(terms.size()), op};
  run_over({.job = Job::reduce, .dtype = dtype, .op = op}, terms, call, launch.stream);
}

void KernelCodec::weigh(DType dtype, std::span<const std::byte* const> terms, float weight,
                        std::byte* to, std::size_t count, Launch launch) {
  ReduceArguments call{to, count, static_cast<unsigned>(terms.size()), Op::sum, weight};
  run_over({.job = Job::weigh, .dtype = dtype}, terms, call, launch.stream);
}

void KernelCodec::run_over(KernelKey key, std::span<const std::byte* const> terms,
                           ReduceArguments& call, Stream stream) {
  const auto table = assign(call.terms, terms.size(), [&](auto i) { return terms[i]; }, stream);
  run(key, ceil_div(bytes_of(key.dtype, call.count), vector_bytes), 1, &call, stream);
}

void KernelCodec::gather(const Strided& from, std::size_t first, std::size_t bytes, std::byte* to,
                         Launch launch) {
  if (from.dims == 0) return copy(from.data + first, to, bytes, launch);
  move(from, first, bytes, to, /*gathers=*/true, launch);
}

void KernelCodec::scatter(const std::byte* from, const Strided& to, std::size_t first,
                          std::size_t bytes, Launch launch) {
  if (to.dims == 0) return copy(from, to.data + first, bytes, launch);
  move(to, first, bytes, const_cast<std::byte*>(from), /*gathers=*/false, launch);
}

void KernelCodec::move(const Strided& view, std::size_t first, std::size_t bytes, std::byte* flat,
                       bool gathers, Launch launch) {
  if (bytes == 0) return;
  std::uint64_t sizes =
      vector_bytes | address_of(view.data) | address_of(flat) | view.run | first | bytes;
  for (int dim = 0; dim < view.dims; ++dim) sizes |= static_cast<std::uint64_t>(view.strides[dim]);
  const auto shift = static_cast<unsigned>(std::countr_zero(sizes));

  MoveArguments call{view.data, flat, first >> shift, bytes >> shift, shift, gathers};
  const auto add_dim = [&](std::size_t size, std::int64_t stride) {
    call.shape[call.dims] = Divisor::of(size);
    call.strides[call.dims++] = stride;
  };
  if (view.run >> shift != 1) add_dim(view.run >> shift, std::int64_t{1} << shift);
  for (int dim = 0; dim < view.dims; ++dim) add_dim(view.shape[dim], view.strides[dim]);
  const std::size_t tiles = ceil_div(call.count, std::size_t{tile_threads} * call.depth);
  run({Job::move}, tiles * tile_threads, 1, &call, launch.stream);
}

template <std::size_t capacity>
void KernelCodec::sum_codes(KernelKey key, std::span<const Codes> terms, float divisor,
                            std::byte* to, std::size_t count, Stream stream) {
  DequantizeArguments<capacity> call{to, count, UINT_MAX, static_cast<unsigned>(terms.size()),
                                     divisor};
  for (const Codes& term : terms) call.shift = std::min(call.shift, span_shift(term));
  const auto codes = assign(call.terms, terms.size(), [&](auto i) { return terms[i]; }, stream);
  run(key, threads_for(count, call.shift), 1, &call, stream);
}

void KernelCodec::dequantize(std::span<const Codes> terms, float divisor, DType dtype,
                             std::byte* to, std::size_t count, Launch launch) {
  if (count == 0) return;
  if (terms.size() == 1 && divisor == 1) {
    sum_codes<1>({Job::dequantize, dtype}, terms, divisor, to, count, launch.stream);
  } else {
    sum_codes<listed_codes>({Job::dequantize_sum, dtype}, terms, divisor, to, count, launch.stream);
  }
}

void KernelCodec::quantize(DType dtype, const std::byte* from, const Codes& to, std::size_t count,
                           Launch launch) {
  if (count == 0) return;
  const QuantizeArguments call = arguments_of(dtype, from, to, nullptr, count);
  run({Job::quantize, to.dtype}, threads_for(count, call.shift), 1, &call, launch.stream);
}

void KernelCodec::observe(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
                          std::size_t count, Launch launch) {
  if (count == 0) return;
  const QuantizeArguments call = arguments_of(dtype, from, codes, reach, count);
  run({Job::observe}, threads_for(count, call.shift), 1, &call, launch.stream);
}

void KernelCodec::calibrate(DType dtype, const Reach* reach, const Codes& to, std::uint32_t* faults,
                            Launch launch) {
  const ParameterArguments call{to, reach, faults, dtype};
  run({Job::calibrate}, to.grouping.groups(), 1, &call, launch.stream);
}

void KernelCodec::inspect(const Codes& codes, std::uint32_t* faults, Launch launch) {
  const ParameterArguments call{.codes = codes, .faults = faults};
  run({Job::inspect}, std::max<std::size_t>(codes.grouping.groups(), 1), 1, &call, launch.stream);
}

}  // namespace qccl::detail::gpu
