// The comparison of an Equalizer's operations.

#include <utility>

#include "cuda_codec/twins.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"

namespace qccl::test {
namespace {

using namespace detail;

struct Table {
  std::vector<ArrangedTensor> tensors;
  std::size_t part_count = 0;
  std::size_t entries = 1;
};

/// Sections of tensors with scales for their columns, their rows too, or neither.
Table any_table(Dice& dice, std::size_t ranks) {
  Table table;
  for (std::size_t sections = 1 + dice.below(3), end = 0; sections > 0; --sections) {
    const std::size_t start = end, first = table.tensors.size();
    for (std::size_t left = 1 + dice.below(4); left > 0; --left) {
      const std::size_t rows = 1 + dice.below(9), columns = 1 + dice.below(70);
      ArrangedTensor tensor{table.part_count, rows * columns, end, 0, start, 0,
                            columns,          table.entries++};
      table.part_count += tensor.count;
      tensor.end = end += round_up(tensor.count, dice.one_in(2) ? least_alignment : 32);
      tensor.weight = dice.one_in(2) ? 1 : 0.125F;
      if (!dice.one_in(3)) {
        (dice.one_in(2) ? tensor.column_step = columns : tensor.row_step = rows);
        tensor.first_column = std::exchange(table.entries, table.entries + columns * ranks);
        if (dice.one_in(2))
          tensor.first_row = std::exchange(table.entries, table.entries + rows * ranks);
      }
      table.tensors.push_back(tensor);
    }
    for (ArrangedTensor& tensor : std::span(table.tensors).subspan(first))
      tensor.section_size = end - start;
  }
  return table;
}

}  // namespace

void compare_equalizer(const Subject& subject, Dice& dice) {
  constexpr std::size_t ranks = 3;
  for (int trial = 0; trial < 60; ++trial) {
    const Table table = any_table(dice, ranks);
    const std::size_t parts = dice.one_in(2) ? ranks : 1,
                      first_part = parts == 1 ? dice.below(ranks) : 0;
    const std::size_t size = table.tensors.back().end * parts;
    const std::size_t first = dice.one_in(2) ? 0 : dice.below(size) & -least_alignment;
    const DType dtype = dice.pick(value_dtypes);

    Twins twins(subject, dice);
    const std::span placements = std::as_bytes(std::span(table.tensors));
    const std::size_t tensors = twins.add(Bytes(placements.begin(), placements.end()), 16);
    const std::size_t scales = twins.add(Bytes(table.entries * Scales::entry_bytes), 16);
    const std::size_t arranged = twins.add((size - first) * sizeof(float));
    const std::size_t output = twins.add(bytes_of(dtype, table.part_count * parts));
    const auto job = [&](const Twins::Side& side, std::size_t list) {
      const Scales all = Scales::in(side[scales], table.entries);
      return Rearrangement{.arrangement = {reinterpret_cast<const ArrangedTensor*>(side[tensors]),
                                           table.tensors.size(), table.part_count, all},
                           .dtype = dtype,
                           .parts = parts,
                           .first_part = first_part,
                           .observes = true,
                           .limit = dtype == DType::float16 ? 65504 : 1e38F,
                           .list = side[list],
                           .first = first,
                           .count = size - first,
                           .arranged = side[arranged]};
    };
    for (int step = 0; step < 3; ++step) {
      const std::size_t input =
          twins.add(dice.values(dtype, table.part_count * parts, dice.one_in(3)));
      const std::string what =
          concat(" of ", to_string(dtype), " in ", parts, " parts, step ", step);
      twins.compare("observe" + what, [&](const Twins::Side& side) {
        Rearrangement observing = job(side, input);
        observing.arrangement.scales.peaks = observing.arrangement.scales.latest;
        observing.arranged = nullptr;
        side.codec.equalize(observing, side.launch);
      });
      twins.compare("report_peaks" + what, [&](const Twins::Side& side) {
        side.codec.report_peaks(job(side, input).arrangement, side.launch);
      });
      twins.compare("rescale" + what, [&](const Twins::Side& side) {
        side.codec.rescale(job(side, input).arrangement, side.launch);
      });
      twins.compare("equalize" + what, [&](const Twins::Side& side) {
        side.codec.equalize(job(side, input), side.launch);
      });
      twins.compare("restore" + what, [&](const Twins::Side& side) {
        side.codec.restore(job(side, output), side.launch);
      });
    }
  }
}

}  // namespace qccl::test
