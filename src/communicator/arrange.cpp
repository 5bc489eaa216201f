#include "communicator/arrange.hpp"

#include <algorithm>
#include <tuple>

#include "format/check.hpp"
#include "format/constants.hpp"
#include "support/hash.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl {
namespace detail {
namespace {

/// A shard of a tensor, seen as rows and columns.
struct Matrix {
  /// Cuts the axes into two runs. A convolution's gradient is its outputs' times its inputs', so
  /// its cut follows the first axis. Any other gives the whole tensor the fewest rows and columns.
  static Matrix of(Dims shape, int axis, std::size_t parts) {
    std::size_t count = 1, rows = 1;
    for (const std::int64_t size : shape) count *= static_cast<std::size_t>(size);
    Matrix best{1, count, 1, parts};
    for (int cut = 1; cut < std::ssize(shape) && count > 0; ++cut) {
      rows *= static_cast<std::size_t>(shape[cut - 1]);
      const Matrix next{rows, count / rows, axis < cut ? parts : 1, axis < cut ? 1 : parts};
      if (cut == 1 && shape.size() >= 4 && next.worthwhile()) return next;
      if (next.all_rows() + next.all_columns() < best.all_rows() + best.all_columns()) best = next;
    }
    return best;
  }

  std::size_t all_rows() const { return rows * row_parts; }
  std::size_t all_columns() const { return columns * column_parts; }

  /// With fewer rows or columns, a peak says too little of the next step's values. With fewer
  /// values, the padding would cost more than the format saves.
  bool worthwhile() const {
    return std::min(all_rows(), all_columns()) >= 4 && rows * columns >= 128;
  }

  std::size_t rows, columns;
  /// One of these is the number of shards, and the other is 1.
  std::size_t row_parts, column_parts;
};

struct Entry {
  Matrix matrix;
  Format format;
  std::size_t offset;
};

}  // namespace

ListLayout::ListLayout(const Team& team, const Signature& call, std::span<const TensorView> shards,
                       std::span<const Equalizer::Tensor> settings) {
  if (!settings.empty() && settings.size() != shards.size()) {
    reject("the equalizer describes ", settings.size(), " tensors, but the list has ",
           shards.size());
  }
  const auto ranks = static_cast<std::size_t>(team.ranks().size);
  const std::size_t parts = call.collective == Collective::all_reduce ? 1 : ranks;

  std::vector<Entry> sorted;
  sorted.reserve(shards.size());
  for (std::size_t i = 0; i < shards.size(); part_count += shards[i++].count()) {
    const auto [own_format, axis] = settings.empty() ? Equalizer::Tensor{} : settings[i];
    const Dims shape = shards[i].shape();
    if (axis < 0 || axis >= std::max<std::ptrdiff_t>(std::ssize(shape), 1)) {
      reject("the equalizer has axis ", axis, " for tensor ", i, ", which has ", shape.size(),
             " dimensions");
    }
    const Matrix matrix = Matrix::of(shape, axis, parts);
    Signature alone = call;
    alone.format = own_format.value_or(matrix.worthwhile() ? call.format : exact);
    check(alone.format);
    const bool lossy =
        alone.format.encoding != Encoding::exact && why_exact(team, alone) == nullptr;
    const Format format = lossy ? Format{alone.format.encoding, alone.format.block} : exact;
    if (shards[i].count() > 0) sorted.push_back({matrix, format, part_count});
  }
  std::ranges::sort(sorted, {}, [](const Entry& entry) {
    return std::tuple(entry.format.encoding, entry.format.block, entry.offset);
  });

  const bool sums = reduces(call.collective);
  hash = static_cast<std::uint64_t>(call.collective);
  tensors.reserve(sorted.size());
  for (auto entry = sorted.begin(); entry != sorted.end();) {
    const Format format = entry->format;
    const std::size_t start = tensors.empty() ? 0 : tensors.back().end, first = tensors.size();
    const std::size_t unit =
        format == exact ? least_alignment : static_cast<std::size_t>(format.block);
    std::size_t end = start;
    for (; entry != sorted.end() && entry->format == format; ++entry) {
      const Matrix& matrix = entry->matrix;
      const std::size_t count = matrix.rows * matrix.columns;
      // Exact values are summed as they are, so they are first made too small to overflow.
      ArrangedTensor tensor{.offset = entry->offset,
                            .count = count,
                            .start = end,
                            .end = end += round_up(count, unit),
                            .section_start = start,
                            .columns = count,
                            .top = entries++,
                            .weight = sums && format == exact ? prescale_for(ranks) : 1};
      // The codes of 16 bits have an exponent of their own.
      if (sums && format != exact && code_bits(format) <= 8 && matrix.worthwhile()) {
        scaled = true;
        tensor.columns = matrix.columns;
        tensor.first_column = std::exchange(entries, entries + matrix.all_columns());
        tensor.column_step = matrix.column_parts > 1 ? matrix.columns : 0;
        // A row that is made of whole blocks has their scales.
        if (matrix.columns % unit != 0) {
          tensor.first_row = std::exchange(entries, entries + matrix.all_rows());
          tensor.row_step = matrix.row_parts > 1 ? matrix.rows : 0;
        }
      }
      tensors.push_back(tensor);
      for (const std::size_t field :
           {tensor.offset, count, tensor.columns, tensor.row_step, entries}) {
        hash = mix(hash + field);
      }
    }
    // Slots that are whole cache lines need no copy to be sent as one message.
    tensors.back().end = start + round_up(end - start, cache_line / sizeof(float));
    sections.push_back({format, start, tensors.back().end - start});
    for (ArrangedTensor& tensor : std::span(tensors).subspan(first)) {
      tensor.section_size = sections.back().size;
    }
    hash = mix(hash + (static_cast<std::uint64_t>(format.encoding) << 32 | unit));
  }
}

}  // namespace detail

bool Equalizer::is_matrix(Dims shape) { return detail::Matrix::of(shape, 0, 1).worthwhile(); }

}  // namespace qccl
