#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "support/text.hpp"

// Phrases that errors share.
namespace qccl::detail {

/// "rank 1, rank 4", and the number of the rest if they are many.
inline std::string name_ranks(std::span<const int> ranks) {
  constexpr std::size_t most = 8;
  std::string names;
  for (const int rank : ranks.first(std::min(ranks.size(), most))) {
    names += concat(names.empty() ? "" : ", ", "rank ", rank);
  }
  return ranks.size() > most ? concat(names, " and ", ranks.size() - most, " more") : names;
}

inline std::string disagreement(std::string_view field, int a, std::string_view of_a, int b,
                                std::string_view of_b) {
  return concat("ranks disagree on ", field, ": rank ", a, " has ", of_a, ", rank ", b, " has ",
                of_b);
}

/// Throws ArgumentError unless the counts are equal.
inline void check_count(std::string_view tensor, std::size_t count, std::size_t expected) {
  if (count != expected) reject(tensor, " has a count of ", count, ", but should have ", expected);
}

}  // namespace qccl::detail
