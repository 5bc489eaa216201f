#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/codes/observe.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <array>

#include "codec/codes/element.hpp"
#include "codec/cpu.hpp"
#include "codec/elements-inl.hpp"
#include "codec/float_environment.hpp"
#include "codec/visit.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

/// A Reach in each lane. The bits of a value on the other side of zero are a negative integer.
struct Reaches {
  Int below;
  Int above;
};

QCCL_INLINE Reaches widen(Reaches reach, Float x) {
  return {max(reach.below, bits(x) ^ splat(sign_bit)), max(reach.above, bits(x))};
}

QCCL_INLINE void merge(std::uint32_t& side, Int sides) {
  side = std::max(side, static_cast<std::uint32_t>(max_of_lanes(sides)));
}

/// Values that all belong to one group.
template <DType dtype>
QCCL_INLINE void observe_run(const std::byte* from, std::size_t count, Reach& reach) {
  if (count < lanes) {
    for (std::size_t i = 0; i < count; ++i) scalar::widen(reach, scalar::float_at(dtype, from, i));
    return;
  }
  // The last vector may overlap the one before it, which does a maximum no harm.
  Reaches all = widen({splat(0), splat(0)}, load<dtype>(from + bytes_of(dtype, count - lanes)));
  for (std::size_t i = 0; i + lanes < count; i += lanes) {
    all = widen(all, load<dtype>(from + bytes_of(dtype, i)));
  }
  merge(reach.below, all.below);
  merge(reach.above, all.above);
}

/// Rows of `width` values, whose columns belong to consecutive groups.
template <DType dtype>
QCCL_INLINE void observe_rows(const std::byte* from, std::size_t rows, std::size_t width,
                              Reach* reach) {
  std::size_t column = 0;
  for (; column + lanes <= width; column += lanes) {
    auto* sides = reinterpret_cast<std::int32_t*>(reach + column);
    Reaches all;
    hn::LoadInterleaved2(IntTag{}, sides, all.below, all.above);
    for (std::size_t row = 0; row < rows; ++row) {
      all = widen(all, load<dtype>(from + bytes_of(dtype, row * width + column)));
    }
    hn::StoreInterleaved2(all.below, all.above, IntTag{}, sides);
  }
  for (; column < width; ++column) {
    for (std::size_t row = 0; row < rows; ++row) {
      scalar::widen(reach[column], scalar::float_at(dtype, from, row * width + column));
    }
  }
}

template <DType dtype>
void observe_groups(const std::byte* from, Codes grouping, Reach* reach, std::size_t count) {
  const std::size_t groups = grouping.groups;
  std::size_t group = scalar::group_of(grouping, 0);
  std::size_t lead = groups == 1 ? count : grouping.run - grouping.phase % grouping.run;
  for (std::size_t size = 0; count != 0; count -= size, from += bytes_of(dtype, size)) {
    if (grouping.run == 1 && groups > 1) {
      // A few rows share each load and store of the reach.
      const std::size_t width = std::min(count, groups - group);
      const std::size_t rows = group == 0 ? std::min<std::size_t>(count / width, 4) : 1;
      observe_rows<dtype>(from, rows, width, reach + group);
      size = rows * width;
      group = 0;
    } else {
      size = std::min(count, lead);
      observe_run<dtype>(from, size, reach[group]);
      lead = grouping.run;
      group = group + 1 == groups ? 0 : group + 1;
    }
  }
}

}  // namespace

void observe_values(DType dtype, const std::byte* from, const Codes& grouping, Reach* reach,
                    std::size_t count) {
  visit_compressible(dtype, []<class D>(D) { return observe_groups<D::value>; })(from, grouping,
                                                                                 reach, count);
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(observe_values);

void cpu::observe(DType dtype, const std::byte* from, const Codes& grouping, Reach* reach,
                  std::size_t count, Launch /*launch*/) {
  if (count == 0) return;
  const DefaultFloatEnvironment environment;
  const auto vectorized = HWY_DYNAMIC_DISPATCH(observe_values);
  constexpr std::size_t widest = 16;  // lanes
  constexpr std::size_t max_period = 64;
  if (grouping.groups == 1 || grouping.run > max_period / grouping.groups ||
      count < 8 * widest * max_period) {
    return vectorized(dtype, from, grouping, reach, count);
  }

  // The groups repeat too soon to fill vectors, as the 3 channels of an image do. Observe rows of
  // whole periods and whole vectors, then merge their columns.
  const std::size_t period = grouping.run * grouping.groups;
  const std::size_t width = max_period / period * period * widest;
  std::array<Reach, widest * max_period> columns{};
  vectorized(dtype, from, {.groups = width}, columns.data(), count);
  for (std::size_t i = 0; i < width; ++i) {
    Reach& group = reach[scalar::group_of(grouping, i)];
    group = {std::max(group.below, columns[i].below), std::max(group.above, columns[i].above)};
  }
}

}  // namespace qccl::detail
#endif
