#pragma once

#include "codec/placing.hpp"
#include "cuda/codec/values.hpp"

// The kernels of an Equalizer. Each takes a whole list, and finds its tensors in the table.
namespace qccl::detail::gpu {

/// A thread's arranged values, which are all of one shard or its padding.
class ArrangedQuad {
 public:
  using S = Slice<least_alignment, 1>;

  QCCL_KERNEL ArrangedQuad(const Rearrangement& job, Thread thread)
      : in_range{thread.index * S::size, 0},
        spot(Spot::at(job, job.first + in_range.first)),
        in_shard{spot.index, 0},
        shard(job.list + static_cast<std::ptrdiff_t>(spot.shard - job.origin) *
                             (job.dtype == DType::float32 ? 4 : 2)) {}

  /// Calls `visit(k, column, row)` for each value that is not padding, with the entries of its
  /// scales, or 0.
  template <class Visit>
  QCCL_KERNEL void for_each_value(const Visit& visit) const {
    const ArrangedTensor& tensor = spot.tensor;
    std::size_t row = spot.index / tensor.columns;
    std::size_t column = spot.index - row * tensor.columns;
    QCCL_UNROLLED
    for (int k = 0; k < S::size; ++k) {
      if (in_shard.index(k) < tensor.count) {
        visit(k, tensor.first_column != 0 ? spot.first_column + column : 0,
              tensor.first_row != 0 ? spot.first_row + row : 0);
      }
      if (++column == tensor.columns) column = 0, ++row;
    }
  }

  S in_range;
  Spot spot;
  S in_shard;
  /// The shard's first value in the list.
  std::byte* shard;
};

struct Equalize {
  using Arguments = Rearrangement;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& job, Thread thread, Lanes& /*lanes*/) {
    if (thread.index * least_alignment >= job.count) return;
    const ArrangedQuad quad(job, thread);
    const ArrangedTensor& tensor = quad.spot.tensor;
    const Scales& scales = job.arrangement.scales;
    auto x = load_values(job.dtype, quad.in_shard, quad.shard, tensor.count);
    Int largest = 0;
    quad.for_each_value([&](int k, std::size_t column, std::size_t row) {
      const Int peak = scalar::min(scalar::magnitude_bits(x[k]), Int{infinity_bits});
      largest = scalar::max(largest, peak);
      if (job.observes && column != 0) raise(scales.peaks + column, peak);
      if (job.observes && row != 0)
        raise(scales.peaks + row, row_peak_of(x[k], scales.previous[column]));
      const float gain = row != 0 ? scales.gains[row] : tensor.weight;
      x[k] = scalar::equalized(x[k], column != 0 ? scales.gains[column] * gain : gain);
    });
    if (job.observes) {
      raise(scales.peaks + tensor.top, largest);
      raise(scales.peaks, largest);
    }
    if (job.arranged != nullptr)
      store_values(DType::float32, x, true, quad.in_range, job.arranged, job.count);
  }
};

struct Restore {
  using Arguments = Rearrangement;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& job, Thread thread, Lanes& /*lanes*/) {
    if (thread.index * least_alignment >= job.count) return;
    const ArrangedQuad quad(job, thread);
    const ArrangedTensor& tensor = quad.spot.tensor;
    const float* const scales = job.arrangement.scales.scales;
    auto x = load_values(DType::float32, quad.in_range, job.arranged, job.count);
    quad.for_each_value([&](int k, std::size_t column, std::size_t row) {
      const float scale = row != 0 ? scales[row] : 1 / tensor.weight;
      x[k] = scalar::restored(x[k], column != 0 ? scales[column] * scale : scale, job.limit);
    });
    store_values(job.dtype, x, false, quad.in_shard, quad.shard, tensor.count);
  }
};

struct ReportPeaks {
  using Arguments = Arrangement;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& all, Thread thread, Lanes& /*lanes*/) {
    if (thread.index < all.scales.count) report_entry(all, thread.index);
  }
};

struct Rescale {
  using Arguments = Arrangement;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& all, Thread thread, Lanes& /*lanes*/) {
    if (thread.index < all.scales.count) rescale_entry(all, thread.index);
  }
};

}  // namespace qccl::detail::gpu
