#pragma once

#include "cuda/codec/slice.hpp"

namespace qccl::detail::gpu {

/// The group of a value, and how many values from it on are in that group.
struct Place {
  std::size_t group;
  std::size_t left;

  QCCL_KERNEL bool covers(Span span) const { return left >= span.size(); }
};

QCCL_KERNEL Place place_of(const Codes& codes, const Grouping& grouping, std::size_t index) {
  if (codes.groups == 1) return {0, SIZE_MAX};
  const Division run = divide(codes.phase + index, grouping.run);
  return {divide(run.quotient, grouping.groups).remainder, codes.run - run.remainder};
}

}  // namespace qccl::detail::gpu
