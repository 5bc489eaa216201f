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

/// Asks for memory that will be wanted soon. A prefetch never faults, so it may pass the list's
/// end.
QCCL_INLINE void prefetch_after(const std::byte* list) {
  constexpr std::uintptr_t distance = 2048;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(list) + distance));
}

/// Calls `vector(i)` for the start of each whole vector of a row, and `single(i)` for what is left.
template <DType dtype, class Vector, class Single>
QCCL_INLINE void walk(const std::byte* list, std::size_t count, Vector vector, Single single) {
  constexpr std::size_t stretch = std::max(lanes, cache_line / sizeof(float));
  std::size_t i = 0;
  for (; i + stretch <= count; i += stretch) {
    prefetch_after(list + bytes_of(dtype, i));
    for (std::size_t k = 0; k < stretch; k += lanes) vector(i + k);
  }
  for (; i + lanes <= count; i += lanes) vector(i);
  for (; i < count; ++i) single(i);
}

/// What multiplies a row's values: its own factor, and its columns' if `by_column`.
template <bool by_column>
struct Factors {
  QCCL_INLINE float one(std::size_t i) const { return by_column ? columns[i] * row : row; }
  QCCL_INLINE Float vector(std::size_t i) const {
    return by_column ? load<fp32>(columns + i) * splat(row) : splat(row);
  }

  const float* columns;
  float row;
};

/// The largest row_peak_of among a row's values.
template <DType dtype>
std::int32_t row_peak(const Row& row, const float* previous) {
  Int largest = splat(0);
  std::int32_t peak = 0;
  walk<dtype>(
      row.list, row.count,
      [&](std::size_t i) {
        const Int scale = max(bits(load<fp32>(previous + i)), bits(splat(least_equalizing_scale)));
        largest = max(
            largest, magnitude_bits(load<dtype>(row.list + bytes_of(dtype, i)) / from_bits(scale)));
      },
      [&](std::size_t i) {
        peak = std::max(peak,
                        row_peak_of(load_one<dtype>(row.list + bytes_of(dtype, i)), previous[i]));
      });
  return std::min(std::max(peak, max_of_lanes(largest)), infinity_bits);
}

// Values that are out of range are rare. So the loops below only multiply and take a maximum, and a
// row that has such a value is done again, with the whole arithmetic.

template <DType dtype, bool by_column, bool observes, bool writes>
void equalize_row(const Scales& scales, const ArrangedTensor& tensor, const Row row) {
  const Factors<by_column> gains{scales.gains + row.column,
                                 row.row != 0 ? scales.gains[row.row] : tensor.weight};
  std::uint32_t* const peaks = scales.peaks + row.column;
  const auto one = [&](std::size_t i) {
    const float x = load_one<dtype>(row.list + bytes_of(dtype, i));
    if (writes) store_one<fp32>(scalar::equalized(x, gains.one(i)), row.arranged + i * sizeof x);
    return scalar::magnitude_bits(x);
  };

  Int largest = splat(0);
  std::int32_t peak = 0;
  walk<dtype>(
      row.list, row.count,
      [&](std::size_t i) {
        const Float x = load<dtype>(row.list + bytes_of(dtype, i));
        largest = max(largest, magnitude_bits(x));
        if (observes && by_column) {
          store_vector(max(load_vector(IntTag{}, peaks + i), magnitude_bits(x)), peaks + i);
        }
        if (writes) store<fp32>(x * gains.vector(i), row.arranged + i * sizeof(float));
      },
      [&](std::size_t i) {
        const std::int32_t magnitude = one(i);
        peak = std::max(peak, magnitude);
        if (observes && by_column) raise(peaks[i], magnitude);
      });
  peak = std::max(peak, max_of_lanes(largest));

  constexpr float never_saturates =
      largest_equalized * least_equalizing_scale * least_equalizing_scale;
  if (peak > scalar::bits(never_saturates)) [[unlikely]] {
    peak = std::min(peak, infinity_bits);
    for (std::size_t i = 0; i < row.count; ++i) {
      one(i);
      if (observes && by_column) peaks[i] = std::min<std::uint32_t>(peaks[i], infinity_bits);
    }
  }
  if (!observes) return;
  raise(scales.peaks[0], peak);
  raise(scales.peaks[tensor.top], peak);
  if (row.row != 0)
    raise(scales.peaks[row.row], row_peak<dtype>(row, scales.previous + row.column));
}

template <DType dtype, bool by_column>
void restore_row(const Rearrangement& job, const ArrangedTensor& tensor, const Row row) {
  const float* const all = job.arrangement.scales.scales;
  const Factors<by_column> scales{all + row.column,
                                  row.row != 0 ? all[row.row] : 1 / tensor.weight};
  const auto one = [&](std::size_t i) {
    store_one<dtype>(scalar::restored(read<float>(row.arranged, i), scales.one(i), job.limit),
                     row.list + bytes_of(dtype, i));
  };

  Int largest = splat(0);
  walk<dtype>(
      row.list, row.count,
      [&](std::size_t i) {
        const Float x = load<fp32>(row.arranged + i * sizeof(float)) * scales.vector(i);
        largest = max(largest, magnitude_bits(x));
        store<dtype>(x, row.list + bytes_of(dtype, i));
      },
      one);
  if (max_of_lanes(largest) > scalar::bits(job.limit)) [[unlikely]] {
    for (std::size_t i = 0; i < row.count; ++i) one(i);
  }
}

template <DType dtype, bool observes, bool writes>
void equalize_as(const Rearrangement& job) {
  const Scales scales = job.arrangement.scales;
  each_row(
      job,
      [&](const ArrangedTensor& tensor, const Row& row) {
        row.column != 0 ? equalize_row<dtype, true, observes, writes>(scales, tensor, row)
                        : equalize_row<dtype, false, observes, writes>(scales, tensor, row);
      },
      [](std::byte* to, std::size_t count) {
        if (writes) std::fill_n(to, count * sizeof(float), std::byte{0});
      });
}

}  // namespace

void equalize_rows(const Rearrangement& job) {
  visit_compressible(job.dtype, [&]<class D>(D) {
    if (job.arranged == nullptr) return equalize_as<D::value, true, false>(job);
    job.observes ? equalize_as<D::value, true, true>(job) : equalize_as<D::value, false, true>(job);
  });
}

void restore_rows(const Rearrangement& job) {
  visit_compressible(job.dtype, [&]<class D>(D) {
    each_row(
        job,
        [&](const ArrangedTensor& tensor, const Row& row) {
          row.column != 0 ? restore_row<D::value, true>(job, tensor, row)
                          : restore_row<D::value, false>(job, tensor, row);
        },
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
