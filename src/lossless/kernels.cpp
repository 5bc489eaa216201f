#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lossless/kernels.cpp"
#include <hwy/foreach_target.h>

#include "lossless/levels-inl.hpp"
#include "lossless/marks-inl.hpp"
#include "lossless/values-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::lossless::HWY_NAMESPACE {

const Kernels* all_kernels() {
  static constexpr Kernels all{.split = split,
                               .join = join,
                               .select = select,
                               .count_escapes = count_escapes,
                               .merge = merge,
                               .shift_out = shift_out,
                               .shift_in = shift_in,
                               .center = center,
                               .offset = offset,
                               .unpack = unpack,
                               .pack = pack,
                               .multiply = multiply,
                               .divide = divide,
                               .compare = compare,
                               .locate = locate,
                               .rank_marks = rank_marks,
                               .mark_ranks = mark_ranks};
  return &all;
}

}  // namespace qccl::detail::lossless::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail::lossless {

HWY_EXPORT(all_kernels);

const Kernels& kernels() { return *HWY_DYNAMIC_DISPATCH(all_kernels)(); }

}  // namespace qccl::detail::lossless
#endif
