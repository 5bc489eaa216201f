#pragma once

#include <cstddef>

#include "settings.hpp"

namespace qccl::perf {

/// One collective at one size.
struct Case {
  Collective collective;
  Type type;
  Op op;
  int root;
  int ranks;
  /// Elements in one part, as nccl-tests counts them.
  std::size_t count = 0;

  bool rooted() const {
    return collective == Collective::broadcast || collective == Collective::reduce;
  }

  /// The parts of the larger buffer.
  int parts() const {
    const bool by_rank = collective == Collective::all_gather ||
                         collective == Collective::reduce_scatter ||
                         collective == Collective::all_to_all;
    return by_rank ? ranks : 1;
  }

  /// The size of the larger buffer; of quantized tensors, that of their codes.
  std::size_t bytes() const { return bytes_of(type.dtype, count * parts()); }

  DType output_dtype() const {
    return type.quantized && reduces(collective) ? DType::float32 : type.dtype;
  }

  bool has_in_place_form() const {
    return !type.quantized && collective != Collective::send && collective != Collective::barrier;
  }

  /// nccl-tests' ratio of bus bandwidth to algorithm bandwidth.
  double bus_factor() const {
    const double others = (ranks - 1.0) / ranks;
    if (collective == Collective::all_reduce) return 2 * others;
    return rooted() || collective == Collective::send ? 1 : others;
  }

  /// How many values all ranks together must send.
  double values_sent() const {
    return static_cast<double>(count * parts()) * (rooted() ? ranks - 1 : ranks * bus_factor());
  }
};

}  // namespace qccl::perf
