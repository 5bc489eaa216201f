#include "codec/codes/parameters.hpp"

#include "codec/codes/element.hpp"
#include "codec/codes/ranges.hpp"
#include "quantized/layout.hpp"
#include "support/text.hpp"

namespace qccl::detail {

void check_parameters(const Codes& codes, const Name& name) {
  if (const auto index = first_bad_scale(codes)) {
    const double shown = codes.scale_dtype == DType::float64
                             ? read<double>(codes.scale, *index)
                             : scalar::float_at(codes.scale_dtype, codes.scale, *index);
    reject(name, ".scale[", *index, "] is ", shown,
           ": expected a positive, finite number in the range of float32");
  }
  if (const auto index = first_bad_zero_point(codes)) {
    const IntegerRange range = code_range(codes.dtype);
    reject(name, ".zero_point[", *index, "] is ",
           scalar::integer_at(codes.zero_point_dtype, codes.zero_point, *index), ": expected ",
           range.lowest, " to ", range.highest, " for ", to_string(codes.dtype), " codes");
  }
}

void check_parameters(const QuantizedView& view, const Name& name) {
  if (view.scale.count() == 0) return;
  check_parameters(Codes{.scale = static_cast<std::byte*>(view.scale.data()),
                         .zero_point = view.zero_point.count() != 0
                                           ? static_cast<std::byte*>(view.zero_point.data())
                                           : nullptr,
                         .dtype = view.data.dtype(),
                         .scale_dtype = view.scale.dtype(),
                         .zero_point_dtype = view.zero_point.dtype(),
                         .groups = view.scale.count()},
                   name);
}

}  // namespace qccl::detail
