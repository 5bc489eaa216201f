#pragma once

#include <cstdint>
#include <string_view>

namespace qccl {

/// How a reduction combines the ranks' values. Only sum and avg are ever compressed.
enum class Op : std::uint8_t { sum, avg, min, max, product };

/// The kinds of call, as errors and counters name them.
enum class Collective : std::uint8_t {
  all_reduce,
  all_gather,
  broadcast,
  reduce_scatter,
  all_to_all,
  reduce,
  send,
  recv,
  barrier,
  split,
  connect,  ///< Making a Communicator.
};

/// Whether the collective takes an Op.
constexpr bool reduces(Collective collective) {
  return collective == Collective::all_reduce || collective == Collective::reduce ||
         collective == Collective::reduce_scatter;
}

/// "SUM", "AVG", "MIN", "MAX", "PRODUCT", or "unknown".
std::string_view to_string(Op op);

/// The name of the Communicator method, or "unknown".
std::string_view to_string(Collective collective);

}  // namespace qccl
