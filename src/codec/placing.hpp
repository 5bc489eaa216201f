#pragma once

#include <algorithm>

#include "codec/arrangement.hpp"
#include "format/scalar.hpp"

// Finds values and scales in an Arrangement, on the host and in kernels alike.
namespace qccl::detail {

/// The last tensor whose `key` is at most `value`.
template <class Key>
QCCL_INLINE const ArrangedTensor& last_tensor(const Arrangement& of, std::size_t value, Key key) {
  const ArrangedTensor* found = of.tensors;
  for (std::size_t left = of.tensor_count; left > 1; left -= left / 2) {
    if (key(found[left / 2]) <= value) found += left / 2;
  }
  return *found;
}

/// One part's shard of a tensor, and a place in it.
struct Spot {
  /// The value at an arranged position.
  QCCL_INLINE static Spot at(const Rearrangement& job, std::size_t position) {
    const Arrangement& all = job.arrangement;
    std::size_t part = 0;
    if (job.parts > 1) {
      const ArrangedTensor& any = last_tensor(all, position, [&](const ArrangedTensor& tensor) {
        return tensor.section_start * job.parts;
      });
      const std::size_t in_section = position - any.section_start * job.parts;
      part = in_section / any.section_size;
      position = any.section_start + (in_section - part * any.section_size);
    }
    const ArrangedTensor& tensor =
        last_tensor(all, position, [](const ArrangedTensor& each) { return each.start; });
    const std::size_t rank = job.first_part + part;
    return {tensor, position - tensor.start, part * all.part_count + tensor.offset,
            tensor.first_column + rank * tensor.column_step,
            tensor.first_row + rank * tensor.row_step};
  }

  const ArrangedTensor& tensor;
  /// Among the shard's values. From `tensor.count` on, it is padding.
  std::size_t index;
  /// Where the shard starts in the list.
  std::size_t shard;
  /// As in ArrangedTensor, for this shard.
  std::size_t first_column, first_row;
};

/// Cuts a job's range where shards meet, and calls `visit(spot, done, count, values)` for each
/// piece: `count` positions that follow `done` others, of which the first `values` are not padding.
template <class Visit>
void each_shard(const Rearrangement& job, Visit visit) {
  for (std::size_t done = 0; done < job.count;) {
    const Spot spot = Spot::at(job, job.first + done);
    const ArrangedTensor& tensor = spot.tensor;
    const std::size_t count = std::min(job.count - done, tensor.end - tensor.start - spot.index);
    visit(spot, done, count, std::min(count, tensor.count - std::min(tensor.count, spot.index)));
    done += count;
  }
}

/// What a value adds to its row's peak. Rows are measured after their columns are divided out, or
/// else a few large values would count twice, and be lost among the others. `previous` is the
/// column's, which its next scale cannot be below.
QCCL_INLINE std::int32_t row_peak_of(float x, float previous) {
  const float scale = previous == 0 ? least_equalizing_scale : previous;
  return scalar::min(scalar::magnitude_bits(x / scale), std::int32_t{infinity_bits});
}

QCCL_INLINE const ArrangedTensor& owner_of(const Arrangement& of, std::size_t entry) {
  return last_tensor(of, entry, [](const ArrangedTensor& each) { return each.top; });
}

/// Codec::report_peaks, for one entry of the scales.
///
/// A spike raises only the columns that it touches, and would pass for their usual size. So where a
/// tensor's latest peak and its earlier one are far apart, only the lower counts.
QCCL_INLINE void report_entry(const Arrangement& of, std::size_t entry) {
  constexpr float spike = 8;
  const Scales& all = of.scales;
  const std::size_t top = owner_of(of, entry).top;
  const auto counts = [&](const std::uint32_t* own, const std::uint32_t* other) {
    return entry == 0 || other[top] == 0 ||
           std::bit_cast<float>(own[top]) <= spike * std::bit_cast<float>(other[top]);
  };
  const std::uint32_t earlier = counts(all.peaks, all.latest) ? all.peaks[entry] : 0;
  const std::uint32_t latest = counts(all.latest, all.peaks) ? all.latest[entry] : 0;
  all.reported[entry] = static_cast<std::uint16_t>((earlier < latest ? latest : earlier) >> 16);
}

/// Codec::rescale, for one entry of the scales.
///
/// A scale that is too small magnifies its column, and costs a whole block its precision. One that
/// is too large costs only that column, and no more than having no scale would. So a scale is the
/// larger of the last two peaks, and a column that has shown nothing yet has the scale 1.
QCCL_INLINE void rescale_entry(const Arrangement& of, std::size_t entry) {
  const Scales& all = of.scales;
  const ArrangedTensor& tensor = owner_of(of, entry);
  const auto peak = [&](std::size_t at) { return scalar::from_bfloat(all.reported[at]); };
  const auto larger = [](float a, float b) { return a < b ? b : a; };
  const float previous = all.previous[entry];
  float scale = 1;
  if (scalar::is_finite(peak(0)) && peak(entry) != 0 && entry > tensor.top) {
    const float peak_share = larger(peak(entry) / peak(tensor.top), least_equalizing_scale);
    scale = peak_share < 1 ? larger(peak_share, previous) : 1;
    // A row far above the top was measured through columns that had no scale yet.
    if (peak_share < 0x1p16F) all.previous[entry] = peak_share < 1 ? peak_share : 1;
  } else if (previous != 0) {
    return;
  }
  all.scales[entry] = scale;
  all.gains[entry] = 1 / scale;
}

}  // namespace qccl::detail
