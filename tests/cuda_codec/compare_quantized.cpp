// The comparisons on quantized tensors.

#include <cmath>

#include "codec/codes/element.hpp"
#include "cuda_codec/twins.hpp"
#include "support/text.hpp"

namespace qccl::test {
namespace {

using namespace detail;

constexpr std::array code_dtypes{DType::int8,        DType::uint8,        DType::int4,
                                 DType::uint4,       DType::int32,        DType::float8_e4m3fn,
                                 DType::float8_e5m2, DType::float4_e2m1fn};

/// Codes with any valid parameters, in any grouping.
class Tensor {
 public:
  /// If `chosen`, some recipe can choose its parameters.
  Tensor(Twins& twins, Dice& dice, DType dtype, std::size_t count, bool chosen = false)
      : affine_(!is_float_code(dtype) && !dice.one_in(3)), scaled_(dice.one_in(3)) {
    using enum DType;
    codes_.dtype = dtype;
    codes_.scale_dtype = dice.pick(std::array{float32, float64, float16, bfloat16});
    if (is_float_code(dtype)) {
      codes_.recipe =
          dice.pick(std::array{Recipe::affine, Recipe::mx, Recipe::nvfp4, Recipe::float8});
      if (chosen && dice.one_in(5)) codes_.recipe = Recipe::nvfp4_tensor;
      if (codes_.recipe != Recipe::affine) codes_.scale_dtype = float32;
      if (codes_.recipe == Recipe::mx) codes_.scale_dtype = float8_e8m0fnu;
      if (codes_.recipe == Recipe::nvfp4) codes_.scale_dtype = float8_e4m3fn;
    }
    codes_.zero_point_dtype =
        dice.pick(std::array{int8, uint8, int32, int32, int64, float16, float32});
    const std::size_t run = dice.pick(std::array{1, 1, 3, 16, 32, 96, 128, 131, 1024});
    Grouping& grouping = codes_.grouping;
    grouping = Grouping::in_turn(run, dice.pick(std::array{1, 2, 7, 48, 300, 384}));
    if (dice.one_in(2)) {
      grouping.axes = {Grouping::Axis::of(dice.pick(std::array{48, 100, 256, 1040}), run),
                       Grouping::Axis::of(5, 1 + dice.below(3)), Grouping::Axis::of(3, 2)};
      grouping.dims = 2 + dice.below(2);
    }
    codes_.phase = dice.pick(std::array<std::size_t, 5>{0, 0, 2, 64, std::size_t{5} << 32});

    Bytes data = dice.bytes(bytes_of(dtype, count));
    if (is_fp8(dtype) && dice.one_in(2)) {
      for (std::byte& code : data) code &= std::byte{0xBF};  // Finite.
    }
    data_ = twins.add(data);
    scale_ = twins.add(scales(dice));
    zero_point_ = twins.add(zero_points(dice));
    Bytes whole(sizeof(float));
    scalar::write_at(whole.data(), 0, 0.3F);
    tensor_scale_ = twins.add(whole);
  }

  Codes on(const Twins::Side& side) const {
    Codes codes = codes_;
    codes.data = side[data_];
    codes.scale = side[scale_];
    codes.zero_point = affine_ ? side[zero_point_] : nullptr;
    codes.tensor_scale = scaled_ ? side[tensor_scale_] : nullptr;
    return codes;
  }

  std::size_t groups() const { return codes_.grouping.groups(); }

  std::string text() const {
    return concat(to_string(codes_.dtype), " with ", groups(), " ", to_string(codes_.scale_dtype),
                  " scales in runs of ", codes_.grouping.run(), " and rows of ",
                  codes_.grouping.row(), " from ", codes_.phase);
  }

 private:
  Bytes scales(Dice& dice) const {
    const std::size_t size = bytes_of(codes_.scale_dtype);
    if (size == 1) return dice.bytes(groups());
    const std::uint64_t largest = largest_parameter_bits(codes_.scale_dtype);
    Bytes result(size * groups());
    for (std::size_t i = 0; i < groups(); ++i) {
      const float scale =
          std::ldexp(static_cast<float>(dice.below(12)) - 2, -static_cast<int>(dice.below(10)));
      scalar::write_float(codes_.scale_dtype, result.data(), i, scale);
      const std::uint64_t extreme = dice.one_in(2) ? 1 : largest;
      if (dice.one_in(8)) std::memcpy(&result[i * size], &extreme, size);
    }
    return result;
  }

  Bytes zero_points(Dice& dice) const {
    const auto [lowest, highest] = zero_point_range(codes_.dtype, codes_.zero_point_dtype);
    Bytes result(bytes_of(codes_.zero_point_dtype, groups()));
    for (std::size_t i = 0; i < groups(); ++i) {
      const auto zero_point = static_cast<std::int32_t>(lowest + dice.below(highest - lowest + 1));
      const DType dtype = codes_.zero_point_dtype;
      is_compressible(dtype)
          ? scalar::write_float(dtype, result.data(), i, static_cast<float>(zero_point) * 0.9F)
          : scalar::write_integer(dtype, result.data(), i, zero_point);
    }
    return result;
  }

  Codes codes_;
  bool affine_;
  bool scaled_;
  std::size_t data_;
  std::size_t scale_;
  std::size_t zero_point_;
  std::size_t tensor_scale_;
};

void compare_sum(const Subject& subject, Dice& dice, DType codes, DType dtype, std::size_t terms,
                 std::size_t count) {
  Twins twins(subject, dice);
  std::vector<Tensor> tensors;
  while (tensors.size() < terms) {
    tensors.emplace_back(twins, dice,
                         tensors.empty() || dice.one_in(2) ? codes : dice.pick(code_dtypes), count);
  }
  const std::size_t to = twins.add(bytes_of(dtype, count));
  const float divisor = dice.one_in(2) ? 1 : static_cast<float>(terms);
  twins.compare(concat("dequantize into ", to_string(dtype), " of ", terms, " x ", count, " / ",
                       divisor, ", first ", tensors[0].text()),
                [&](const Twins::Side& side) {
                  std::vector<Codes> bound;
                  for (const Tensor& tensor : tensors) bound.push_back(tensor.on(side));
                  side.codec.dequantize(bound, divisor, dtype, side[to], count, side.launch);
                });
}

/// Calls `body(code dtype, value dtype)` for each pair, a few times.
template <class Body>
void for_each_pair(const Body& body) {
  for (const DType codes : code_dtypes) {
    for (const DType dtype : value_dtypes) {
      for (int trial = 0; trial < 4; ++trial) body(codes, dtype);
    }
  }
}

}  // namespace

void compare_dequantize(const Subject& subject, Dice& dice) {
  for_each_pair([&](DType codes, DType dtype) {
    compare_sum(subject, dice, codes, dtype, 1, dice.count());
    const std::size_t terms = 2 + dice.below(3);
    compare_sum(subject, dice, codes, dtype, terms, dice.count());
  });
  for (const int terms : {18, 19, 80})
    compare_sum(subject, dice, DType::int8, DType::float32, terms, 150);
}

void compare_quantize(const Subject& subject, Dice& dice) {
  for_each_pair([&](DType codes, DType dtype) {
    const std::size_t count = dice.count();
    Twins twins(subject, dice);
    const std::size_t from = twins.add(dice.values(dtype, count, true));
    const Tensor to(twins, dice, codes, count);
    twins.compare(concat("quantize of ", count, " ", to_string(dtype), " into ", to.text()),
                  [&](const Twins::Side& side) {
                    side.codec.quantize(dtype, side[from], to.on(side), count, side.launch);
                  });
  });
}

void compare_parameters(const Subject& subject, Dice& dice) {
  for_each_pair([&](DType codes, DType dtype) {
    const std::size_t count = dice.count();
    Twins twins(subject, dice);
    Bytes values = dice.values(dtype, count, dice.one_in(2));
    const std::size_t any_values = twins.add(values);
    // Which NaN a reach holds, and on which side, is not defined.
    for (std::size_t i = 0; i < count; ++i) {
      if (std::isnan(scalar::float_at(dtype, values.data(), i)))
        scalar::write_float(dtype, values.data(), i, 0);
    }
    const std::size_t numbers = twins.add(values);
    const Tensor to(twins, dice, codes, count, /*chosen=*/true);
    const std::size_t reach = twins.add(Bytes(to.groups() * sizeof(Reach)), alignof(Reach));
    const std::size_t faults = twins.add(Bytes(4 * sizeof(std::uint32_t)), alignof(std::uint32_t));
    const std::size_t noise = twins.add(to.groups() * sizeof(std::int64_t));
    const std::string what = concat(" of ", count, " ", to_string(dtype), " for ", to.text());

    const auto reach_on = [&](const Twins::Side& side) {
      return reinterpret_cast<Reach*>(side[reach]);
    };
    const auto inspect = [&](const Twins::Side& side, const Codes& which, int flag) {
      side.codec.inspect(which, reinterpret_cast<std::uint32_t*>(side[faults]) + flag, side.launch);
    };
    twins.compare("observe and inspect" + what, [&](const Twins::Side& side) {
      side.codec.observe(dtype, side[numbers], to.on(side), reach_on(side), count, side.launch);
      Codes inspected = to.on(side);
      inspect(side, inspected, 0);
      (is_float_code(codes) ? inspected.scale : inspected.zero_point) = side[noise];
      inspect(side, inspected, 1);
    });
    twins.compare("calibrate" + what, [&](const Twins::Side& side) {
      side.codec.observe(dtype, side[any_values], to.on(side), reach_on(side), count, side.launch);
      side.codec.calibrate(dtype, reach_on(side), to.on(side),
                           reinterpret_cast<std::uint32_t*>(side[faults]) + 3, side.launch);
      side.codec.zero(side[reach], to.groups() * sizeof(Reach), side.launch);
      inspect(side, to.on(side), 2);
    });
  });
}

}  // namespace qccl::test
