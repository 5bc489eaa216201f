#include "protocol/tally.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace qccl::detail {
namespace {

constexpr int rank_bits = 16;
constexpr std::uint64_t rank_mask = (std::uint64_t{1} << rank_bits) - 1;
constexpr int value_bits = 64 - rank_bits;
/// No GPU holds this many elements.
constexpr std::uint64_t value_mask = (std::uint64_t{1} << value_bits) - 1;
constexpr std::size_t characters_a_word = value_bits / 8;

enum Extra : std::uint8_t {
  communicator = std::tuple_size_v<decltype(fields)>,
  learns,
  parts,
  capture
};

/// Of equal values, the lowest rank's is the maximum.
std::uint64_t tag_of(int rank) { return rank_mask - static_cast<std::uint64_t>(rank); }
int rank_of(std::uint64_t tag) { return static_cast<int>(rank_mask - (tag & rank_mask)); }

Tally::Extremes vote(std::uint64_t value, int rank) {
  return {value << rank_bits | tag_of(rank), ~value << rank_bits | tag_of(rank)};
}

struct Holder {
  int rank;
  std::uint64_t value;
};

Holder highest(Tally::Extremes of) { return {rank_of(of.highest), of.highest >> rank_bits}; }
Holder lowest(Tally::Extremes of) { return {rank_of(of.lowest), ~of.lowest >> rank_bits}; }
bool differ(Tally::Extremes of) { return highest(of).value > lowest(of).value; }

std::string first_disagreement(const Tally& tally) {
  const auto* const found = std::ranges::find_if(tally.extremes, differ);
  // Calls on two communicators have nothing to compare.
  const std::size_t index = differ(tally.extremes[communicator])
                                ? std::size_t{communicator}
                                : static_cast<std::size_t>(found - tally.extremes.data());
  if (index == tally.extremes.size()) {
    return tally.imbalance == 0
               ? ""
               : "ranks disagree on count: a rank expects more or less than another sends it";
  }
  Holder a = highest(tally.extremes[index]), b = lowest(tally.extremes[index]);
  if (a.rank > b.rank) std::swap(a, b);
  const std::string both = concat("rank ", a.rank, " and rank ", b.rank);
  switch (index) {
    case communicator:
      return concat("one of ", both, " made its call on another communicator: those that share an ",
                    "NCCL transport need one order of calls on all ranks");
    case learns:
      return concat("ranks disagree on recv_counts: only one of ", both, " gives them");
    case parts:
      return concat("ranks disagree on count, or on the dtype, shape or scheme of a quantized ",
                    "tensor: ", both, " differ on some rank's part");
    case capture:
      return std::min(a.value, b.value) == 0
                 ? concat("ranks disagree on capture: only one of ", both,
                          " has the call in a CUDA graph")
                 : concat(
                       "ranks disagree on strides: in a CUDA graph, an exact call needs "
                       "contiguous ",
                       "tensors on all ranks or on none, and only one of ", both, " has them");
    default:
      const Field& field = fields.at(index);
      return disagreement(field.name, a.rank, field.describe(a.value), b.rank,
                          field.describe(b.value));
  }
}

}  // namespace

Tally Tally::of(const Statement& statement, const Extras& extras) {
  const int rank = statement.name;
  Tally tally{};
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (const auto value = fields[i].of(statement.descriptor)) {
      tally.extremes[i] = vote(std::min(*value, value_mask), rank);
    }
  }
  tally.extremes[communicator] = vote(extras.communicator, rank);
  tally.fault = tag_of(rank);
  if (statement.descriptor.rejected == 0) {
    tally.extremes[learns] = vote(extras.learns ? 1 : 0, rank);
    tally.extremes[parts] = vote(extras.parts, rank);
    tally.extremes[capture] = vote(static_cast<std::uint64_t>(extras.capture), rank);
    return tally;
  }
  std::string_view text = statement.note;
  for (std::uint64_t& word : tally.rejection) {
    text.remove_prefix(text.copy(reinterpret_cast<char*>(&word), characters_a_word));
    word |= tag_of(rank) << value_bits;
  }
  return tally;
}

bool Tally::unanimous() const {
  return std::ranges::none_of(extremes, differ) && (fault >> 32 | imbalance | rejection[0]) == 0;
}

std::string Tally::verdict(const std::optional<Statement>& own) const {
  std::string disagreed = first_disagreement(*this);
  if (own) return with_rejection(disagreed, own->name, own->note);
  if (rejection[0] != 0) {
    std::string text;
    for (const std::uint64_t& word : rejection) {
      text.append(reinterpret_cast<const char*>(&word), characters_a_word);
    }
    return with_rejection(disagreed, rank_of(rejection[0] >> value_bits), text.c_str());
  }
  if (fault >> 32 == 0) return disagreed;
  return with_rejection(disagreed, rank_of(fault),
                        "a scale is not positive and finite, or a zero point is out of range");
}

}  // namespace qccl::detail
