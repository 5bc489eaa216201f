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

/// Of `count` values. If they are fewer than a vector, a whole one is read all the same.
template <DType dtype>
QCCL_INLINE Reaches reaches_of(const std::byte* from, std::size_t count) {
  const Reaches none{splat(0), splat(0)};
  if (count < lanes) {
    return widen(none, hn::IfThenElseZero(hn::FirstN(FloatTag{}, count), load<dtype>(from)));
  }
  // The last vector may overlap the one before it, which does a maximum no harm.
  Reaches all = widen(none, load<dtype>(from + bytes_of(dtype, count - lanes)));
  for (std::size_t i = 0; i + lanes < count; i += lanes) {
    all = widen(all, load<dtype>(from + bytes_of(dtype, i)));
  }
  return all;
}

/// Values that all belong to one group, and are the first of `left`.
template <DType dtype>
QCCL_INLINE void observe_run(const std::byte* from, std::size_t count, std::size_t left,
                             Reach& reach) {
  if (left < lanes) {
    for (std::size_t i = 0; i < count; ++i) scalar::widen(reach, scalar::float_at(dtype, from, i));
    return;
  }
  const Reaches all = reaches_of<dtype>(from, count);
  merge(reach.below, all.below);
  merge(reach.above, all.above);
}

/// The runs of as many consecutive groups as a vector has lanes. A vector must fit after them.
template <DType dtype>
QCCL_INLINE void observe_runs(const std::byte* from, std::size_t run, Reach* reach) {
  std::array<Int, lanes> belows;
  std::array<Int, lanes> aboves;
  HWY_UNROLL(1)
  for (std::size_t i = 0; i < lanes; ++i) {
    const Reaches one = reaches_of<dtype>(from + bytes_of(dtype, i * run), run);
    belows[i] = one.below;
    aboves[i] = one.above;
  }
  auto* sides = reinterpret_cast<std::int32_t*>(reach);
  Reaches all;
  hn::LoadInterleaved2(IntTag{}, sides, all.below, all.above);
  hn::StoreInterleaved2(max(all.below, transposed_max(belows.data())),
                        max(all.above, transposed_max(aboves.data())), IntTag{}, sides);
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
    } else if (groups > 1 && lead == grouping.run && group + lanes <= groups &&
               count / lanes > lead) {
      observe_runs<dtype>(from, lead, reach + group);
      size = lanes * lead;
      group = group + lanes == groups ? 0 : group + lanes;
    } else {
      size = std::min(count, lead);
      observe_run<dtype>(from, size, count, reach[group]);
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
