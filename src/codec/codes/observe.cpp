#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/codes/observe.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <array>

#include "codec/codes/element.hpp"
#include "codec/codes/stages.hpp"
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

template <bool two_sided>
QCCL_INLINE Reaches widen(Reaches reach, Float x) {
  if constexpr (!two_sided) return {reach.below, max(reach.above, magnitude_bits(x))};
  return {max(reach.below, bits(x) ^ splat(sign_bit)), max(reach.above, bits(x))};
}

QCCL_INLINE void merge(std::uint32_t& side, Int sides) {
  side = std::max(side, static_cast<std::uint32_t>(max_of_lanes(sides)));
}

/// Of `count` values. If they are fewer than a vector, a whole one is read all the same.
template <DType dtype, bool two_sided>
QCCL_INLINE Reaches reaches_of(const std::byte* from, std::size_t count) {
  const Reaches none{splat(0), splat(0)};
  if (count < lanes) {
    return widen<two_sided>(none,
                            hn::IfThenElseZero(hn::FirstN(FloatTag{}, count), load<dtype>(from)));
  }
  // The last vector may overlap the one before it, which does a maximum no harm.
  Reaches all = widen<two_sided>(none, load<dtype>(from + bytes_of(dtype, count - lanes)));
  for (std::size_t i = 0; i + lanes < count; i += lanes) {
    all = widen<two_sided>(all, load<dtype>(from + bytes_of(dtype, i)));
  }
  return all;
}

/// As reaches_of, for many values. A core fetches several streams from memory nearly twice as fast
/// as one.
template <DType dtype, bool two_sided>
Reaches reaches_of_many(const std::byte* from, std::size_t count) {
  constexpr std::size_t streams = 4;
  const std::size_t each = count / streams / lanes * lanes;
  // The streams leave out fewer values than these last ones.
  Reaches all = reaches_of<dtype, two_sided>(from + bytes_of(dtype, count - streams * lanes),
                                             streams * lanes);
  for (std::size_t i = 0; i < each; i += lanes) {
    Reaches some{splat(0), splat(0)};
    for (std::size_t k = 0; k < streams; ++k) {
      some = widen<two_sided>(some, load<dtype>(from + bytes_of(dtype, k * each + i)));
    }
    all = {max(all.below, some.below), max(all.above, some.above)};
  }
  return all;
}

/// Values that all belong to one group, and are the first of `left`.
template <DType dtype, bool two_sided>
QCCL_INLINE void observe_run(const std::byte* from, std::size_t count, std::size_t left,
                             Reach& reach) {
  if (left < lanes) {
    for (std::size_t i = 0; i < count; ++i)
      scalar::widen(reach, scalar::float_at(dtype, from, i), two_sided);
    return;
  }
  constexpr std::size_t many = std::size_t{1} << 14;
  const Reaches all = count < many ? reaches_of<dtype, two_sided>(from, count)
                                   : reaches_of_many<dtype, two_sided>(from, count);
  merge(reach.below, all.below);
  merge(reach.above, all.above);
}

/// The runs of as many consecutive groups as a vector has lanes. If they are shorter than a vector,
/// one must fit after them.
template <DType dtype, bool two_sided>
QCCL_INLINE void observe_runs(const std::byte* from, std::size_t run, Reach* reach) {
  std::array<Int, lanes> belows;
  std::array<Int, lanes> aboves;
  HWY_UNROLL(1)
  for (std::size_t i = 0; i < lanes; ++i) {
    const Reaches one = reaches_of<dtype, two_sided>(from + bytes_of(dtype, i * run), run);
    belows[i] = one.below;
    aboves[i] = one.above;
  }
  auto* sides = reinterpret_cast<std::int32_t*>(reach);
  Reaches all;
  hn::LoadInterleaved2(IntTag{}, sides, all.below, all.above);
  hn::StoreInterleaved2(two_sided ? max(all.below, transposed_max(belows.data())) : all.below,
                        max(all.above, transposed_max(aboves.data())), IntTag{}, sides);
}

/// Rows of `width` values, whose columns belong to consecutive groups.
template <DType dtype, bool two_sided>
QCCL_INLINE void observe_rows(const std::byte* from, std::size_t rows, std::size_t width,
                              Reach* reach) {
  std::size_t column = 0;
  for (; column + lanes <= width; column += lanes) {
    auto* sides = reinterpret_cast<std::int32_t*>(reach + column);
    Reaches all;
    hn::LoadInterleaved2(IntTag{}, sides, all.below, all.above);
    for (std::size_t row = 0; row < rows; ++row) {
      all = widen<two_sided>(all, load<dtype>(from + bytes_of(dtype, row * width + column)));
    }
    hn::StoreInterleaved2(all.below, all.above, IntTag{}, sides);
  }
  for (; column < width; ++column) {
    for (std::size_t row = 0; row < rows; ++row) {
      scalar::widen(reach[column], scalar::float_at(dtype, from, row * width + column), two_sided);
    }
  }
}

/// The runs of MX and NVFP4 are so short that a loop over their vectors would cost more than they.
template <DType dtype, bool two_sided>
QCCL_INLINE void observe_many_runs(const std::byte* from, std::size_t run, std::size_t runs,
                                   Reach* reach) {
  for (std::size_t i = 0; i < runs; i += lanes) {
    const std::byte* at = from + bytes_of(dtype, i * run);
    if (!two_sided && run == 16) {
      observe_runs<dtype, two_sided>(at, 16, reach + i);
    } else if (!two_sided && run == 32) {
      observe_runs<dtype, two_sided>(at, 32, reach + i);
    } else {
      observe_runs<dtype, two_sided>(at, run, reach + i);
    }
  }
}

template <DType dtype, bool two_sided>
void observe_groups(const std::byte* from, const Codes& codes, Reach* reach, std::size_t count) {
  const Grouping& grouping = codes.grouping;
  const std::size_t run = grouping.run();
  for (std::size_t done = 0, size = 0; done < count; done += size) {
    const std::byte* at = from + bytes_of(dtype, done);
    const Place place = codes.place_of(done);
    const std::size_t left = count - done;
    const std::size_t in_row = std::min(left, place.left_in_row);
    const std::size_t readable = run < lanes ? left - std::min(left, lanes) : left;
    const std::size_t runs =
        place.left == run ? std::min(in_row, readable) / run / lanes * lanes : 0;
    if (run == 1) {
      // A few rows with the same groups share each load and store of the reach.
      const bool repeats = grouping.dims == 1 && place.group == 0;
      const std::size_t rows = repeats ? std::min<std::size_t>(left / in_row, 4) : 1;
      observe_rows<dtype, two_sided>(at, rows, in_row, reach + place.group);
      size = rows * in_row;
    } else if (runs != 0) {
      observe_many_runs<dtype, two_sided>(at, run, runs, reach + place.group);
      size = runs * run;
    } else {
      size = std::min(left, place.left);
      observe_run<dtype, two_sided>(at, size, left, reach[place.group]);
    }
  }
}

}  // namespace

void observe_values(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
                    std::size_t count) {
  visit_compressible(dtype, [&]<class D>(D) {
    return codes.recipe == Recipe::affine ? observe_groups<D::value, true>
                                          : observe_groups<D::value, false>;
  })(from, codes, reach, count);
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(observe_values);

void cpu::observe(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
                  std::size_t count, Launch /*launch*/) {
  if (count == 0) return;
  const DefaultFloatEnvironment environment;
  const auto vectorized = HWY_DYNAMIC_DISPATCH(observe_values);
  constexpr std::size_t max_period = 64;
  const std::size_t period = codes.grouping.row();
  if (codes.grouping.dims > 1 || period > max_period || count < 8 * widest_vector * max_period) {
    return vectorized(dtype, from, codes, reach, count);
  }

  // The groups repeat too soon to fill vectors, as the 3 channels of an image do. Observe rows of
  // whole periods and whole vectors, then merge their columns.
  const std::size_t width = max_period / period * period * widest_vector;
  std::array<Reach, widest_vector * max_period> columns{};
  vectorized(dtype, from, {.recipe = codes.recipe, .grouping = Grouping::in_turn(1, width)},
             columns.data(), count);
  for (std::size_t i = 0; i < width; ++i) {
    Reach& group = reach[codes.place_of(i).group];
    group = {std::max(group.below, columns[i].below), std::max(group.above, columns[i].above)};
  }
}

}  // namespace qccl::detail
#endif
