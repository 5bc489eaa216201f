#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/equalize.cpp"
#include <hwy/foreach_target.h>

#include "codec/cpu.hpp"
#include "codec/elements-inl.hpp"
#include "codec/float_environment.hpp"
#include "codec/placing.hpp"
#include "codec/unaligned.hpp"
#include "codec/visit.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

constexpr DType fp32 = DType::float32;

template <DType dtype>
QCCL_INLINE float load_one(const std::byte* from) {
  if constexpr (dtype == fp32) return read<float>(from, 0);
  const auto code = read<std::uint16_t>(from, 0);
  return dtype == DType::float16 ? scalar::from_half(code) : scalar::from_bfloat(code);
}

template <DType dtype>
QCCL_INLINE void store_one(float x, std::byte* to) {
  const std::int32_t code = dtype == fp32             ? scalar::bits(x)
                            : dtype == DType::float16 ? scalar::to_half(x)
                                                      : scalar::to_bfloat(x);
  std::memcpy(to, &code, bytes_of(dtype));
}

QCCL_INLINE void raise(std::uint32_t& peak, std::int32_t magnitude) {
  peak = std::max(peak, static_cast<std::uint32_t>(magnitude));
}

/// Consecutive values of one row.
struct Row {
  std::byte* list;
  std::byte* arranged;
  std::size_t count;
  /// The entries of its first column and of the row itself among the scales, or 0.
  std::size_t column, row;
};

/// Calls `visit(tensor, row)` for each row in the job's range, and `pad(address, count)` for
/// padding.
template <class Visit, class Pad>
QCCL_INLINE void each_row(const Rearrangement& job, Visit visit, Pad pad) {
  const auto arranged = [&](std::size_t at) {
    return job.arranged != nullptr ? job.arranged + at * sizeof(float) : nullptr;
  };
  const std::size_t element = bytes_of(job.dtype);
  each_shard(job, [&](const Spot& spot, std::size_t done, std::size_t count, std::size_t values) {
    const ArrangedTensor& tensor = spot.tensor;
    std::size_t row = spot.index / tensor.columns, column = spot.index % tensor.columns;
    for (std::size_t at = 0; at < values; ++row, column = 0) {
      const std::size_t length = std::min(values - at, tensor.columns - column);
      visit(tensor, Row{job.list + (spot.shard + spot.index + at - job.origin) * element,
                        arranged(done + at), length,
                        tensor.first_column != 0 ? spot.first_column + column : 0,
                        tensor.first_row != 0 ? spot.first_row + row : 0});
      at += length;
    }
    pad(arranged(done + values), count - values);
  });
}

template <DType dtype>
void equalize_row(const Rearrangement& job, const ArrangedTensor& tensor, const Row& row) {
  const auto [list, arranged, count, column, entry] = row;
  const Scales& scales = job.arrangement.scales;
  const float gain = entry != 0 ? scales.gains[entry] : tensor.weight;
  const float* const gains = column != 0 ? scales.gains + column : nullptr;
  std::uint32_t* const peaks = column != 0 && job.observes ? scales.peaks + column : nullptr;

  std::size_t i = 0;
  Int largest = splat(0);
  for (; i + lanes <= count; i += lanes) {
    const Float x = load<dtype>(list + bytes_of(dtype, i));
    largest = max(largest, magnitude_bits(x));
    if (peaks != nullptr) {
      store_vector(max(load_vector(IntTag{}, peaks + i), magnitude_bits(x)), peaks + i);
    }
    if (arranged == nullptr) continue;
    const Float factor = gains != nullptr ? load<fp32>(gains + i) * splat(gain) : splat(gain);
    store<fp32>(equalized(x, factor), arranged + i * sizeof(float));
  }
  std::int32_t peak = max_of_lanes(largest);
  for (; i < count; ++i) {
    const float x = load_one<dtype>(list + bytes_of(dtype, i));
    peak = std::max(peak, scalar::magnitude_bits(x));
    if (peaks != nullptr) raise(peaks[i], scalar::magnitude_bits(x));
    if (arranged == nullptr) continue;
    store_one<fp32>(scalar::equalized(x, gains != nullptr ? gains[i] * gain : gain),
                    arranged + i * sizeof(float));
  }
  if (!job.observes) return;
  for (const std::size_t at : {std::size_t{0}, tensor.top, entry}) raise(scales.peaks[at], peak);
}

template <DType dtype>
void restore_row(const Rearrangement& job, const ArrangedTensor& tensor, const Row& row) {
  const auto [list, arranged, count, column, entry] = row;
  const float* const all = job.arrangement.scales.scales;
  const float scale = entry != 0 ? all[entry] : 1 / tensor.weight, limit = job.limit;
  const float* const scales = column != 0 ? all + column : nullptr;

  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Float factor = scales != nullptr ? load<fp32>(scales + i) * splat(scale) : splat(scale);
    store<dtype>(restored(load<fp32>(arranged + i * sizeof(float)), factor, splat(limit)),
                 list + bytes_of(dtype, i));
  }
  for (; i < count; ++i) {
    const float factor = scales != nullptr ? scales[i] * scale : scale;
    store_one<dtype>(scalar::restored(read<float>(arranged, i), factor, limit),
                     list + bytes_of(dtype, i));
  }
}

}  // namespace

void equalize_rows(const Rearrangement& job) {
  visit_compressible(job.dtype, [&]<class D>(D) {
    each_row(
        job, [&](auto& tensor, const Row& row) { equalize_row<D::value>(job, tensor, row); },
        [](std::byte* to, std::size_t count) {
          if (to != nullptr) std::fill_n(to, count * sizeof(float), std::byte{0});
        });
  });
}

void restore_rows(const Rearrangement& job) {
  visit_compressible(job.dtype, [&]<class D>(D) {
    each_row(
        job, [&](auto& tensor, const Row& row) { restore_row<D::value>(job, tensor, row); },
        [](std::byte* /*from*/, std::size_t /*count*/) {});
  });
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(equalize_rows);
HWY_EXPORT(restore_rows);

void cpu::equalize(const Rearrangement& job) {
  const DefaultFloatEnvironment environment;
  HWY_DYNAMIC_DISPATCH(equalize_rows)(job);
}

void cpu::restore(const Rearrangement& job) {
  const DefaultFloatEnvironment environment;
  HWY_DYNAMIC_DISPATCH(restore_rows)(job);
}

void cpu::report_peaks(const Arrangement& arrangement) {
  const DefaultFloatEnvironment environment;
  for (std::size_t entry = 0; entry < arrangement.scales.count; ++entry) {
    report_entry(arrangement, entry);
  }
}

void cpu::rescale(const Arrangement& arrangement) {
  const DefaultFloatEnvironment environment;
  for (std::size_t entry = 0; entry < arrangement.scales.count; ++entry) {
    rescale_entry(arrangement, entry);
  }
}

}  // namespace qccl::detail
#endif
