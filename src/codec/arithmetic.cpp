#include "codec/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "codec/elements-inl.hpp"
#include "codec/stages.hpp"
#include "codec/visit.hpp"

HWY_BEFORE_NAMESPACE();
namespace qccl::detail::HWY_NAMESPACE {
namespace {

constexpr DType fp32 = DType::float32;

template <DType source, DType target>
void convert(const std::byte* from, Tile tile, std::byte* to) {
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    store_quad<target>(load_quad<source>(from, first), to, first);
  }
}

template <DType dtype>
void add(const std::byte* from, Tile tile, const std::byte* addend, std::byte* to) {
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    add_quad(load_quad<dtype>(from, first), addend, to, first);
  }
}

template <DType dtype>
void add_residuals(const std::byte* from, Tile tile, const std::byte* residual, std::byte* to) {
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    Quad x = load_quad<dtype>(from, first);
    const Quad carried = load_quad<fp32>(residual, first);
    for (std::size_t k = 0; k < 4; ++k) {
      x[k] = add_residual(x[k], carried[k], splat(largest_of(dtype)));
    }
    store_quad<fp32>(x, to, first);
  }
}

void divide(const std::byte* values, Tile tile, float divisor, std::byte* to) {
  // Only the reciprocal of a power of two is exact.
  const bool power_of_two = (std::bit_cast<std::int32_t>(divisor) & ~infinity_bits) == 0;
  const Float operand = splat(power_of_two ? 1 / divisor : divisor);
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    Quad quad = load_quad<fp32>(values, first);
    for (Float& x : quad) x = power_of_two ? x * operand : x / operand;
    store_quad<fp32>(quad, to, first);
  }
}

template <class... Lookaheads>
std::int32_t largest(const std::byte* values, Tile tile, Lookaheads... arrays) {
  Int result = splat(0);
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    (prefetch_quad(arrays, first), ...);
    const auto [a, b, c, d] = load_quad<fp32>(values, first);
    result = max(result, max(max(magnitude_bits(a), magnitude_bits(b)),
                             max(magnitude_bits(c), magnitude_bits(d))));
  }
  return max_of_lanes(result);
}

std::uint64_t find_exceeding(const std::byte* values, Tile tile, float limit) {
  static_assert(max_tile_blocks <= 64);
  std::uint64_t found = 0;
  for (std::size_t first = 0; first < tile.size; first += min_block) {
    Int most = splat(0);
    for (std::size_t i = 0; i < min_block; i += lanes) {
      most = max(most, magnitude_bits(load<fp32>(values + (first + i) * sizeof(float))));
    }
    const bool within = hn::AllFalse(IntTag{}, most > bits(splat(limit)));
    found |= std::uint64_t{!within} << (first / min_block);
  }
  return found;
}

void find_residuals(const std::byte* values, Tile tile, const std::byte* decoded, float divisor,
                    std::byte* residual) {
  for (std::size_t first = 0; first < tile.size; first += quad_size) {
    prefetch_quad({residual, sizeof(float)}, first);
    Quad x = load_quad<fp32>(values, first);
    const Quad sent = load_quad<fp32>(decoded, first);
    for (std::size_t k = 0; k < 4; ++k) x[k] = residual_of(x[k], sent[k], splat(divisor));
    store_quad<fp32>(x, residual, first);
  }
}

}  // namespace

Arithmetic make_arithmetic(DType dtype) {
  return visit_compressible(dtype, []<class D>(D) {
    return Arithmetic{.to_floats = convert<D::value, fp32>,
                      .to_dtype = convert<fp32, D::value>,
                      .add = add<D::value>,
                      .add_floats = add<fp32>,
                      .add_residual = add_residuals<D::value>,
                      .divide = divide,
                      .largest = largest<>,
                      .largest_prefetching = largest<Lookahead>,
                      .find_exceeding = find_exceeding,
                      .find_residual = find_residuals};
  });
}

}  // namespace qccl::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qccl::detail {

HWY_EXPORT(make_arithmetic);

Arithmetic arithmetic_for(DType dtype) { return HWY_DYNAMIC_DISPATCH(make_arithmetic)(dtype); }

}  // namespace qccl::detail
#endif
