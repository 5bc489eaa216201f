#include "quantized/parameters.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "codec/codes/element.hpp"
#include "codec/codes/parameters.hpp"
#include "codec/codes/ranges.hpp"

namespace qccl::detail {
namespace {

Codes codes_of(const Layout& layout, const Grouping& grouping, std::byte* data,
               PerParameter<std::byte*> parameters) {
  const auto [whole, scale, zero_point] = parameters;
  return {.data = data,
          .scale = scale,
          .zero_point = layout.zero_point ? zero_point : nullptr,
          .tensor_scale = layout.tensor_scale ? whole : nullptr,
          .dtype = layout.dtype,
          .scale_dtype = layout.scale.value_or(DType::float32),
          .zero_point_dtype = layout.zero_point.value_or(DType::int32),
          .recipe = layout.recipe(),
          .grouping = grouping};
}

/// Calls `copy(strided parameter, first byte of it, bytes, those of codes)` for the groups of
/// `codes`, which are those of `view` from `first` on.
template <class Copy>
void for_each_range(const QuantizedView& view, std::size_t first, const Codes& codes, Copy copy) {
  if (codes.tensor_scale != nullptr) {
    copy(strided(view.tensor_scale), 0, sizeof(float), codes.tensor_scale);
  }
  const std::size_t groups = codes.grouping.groups();
  const std::size_t head = std::min(groups, view.scale.count() - first);
  for (const auto& [part, own] :
       {std::pair(&view.scale, codes.scale), {&view.zero_point, codes.zero_point}}) {
    if (part->count() == 0) continue;
    const std::size_t size = bytes_of(part->dtype());
    copy(strided(*part), first * size, head * size, own);
    if (head < groups) copy(strided(*part), 0, (groups - head) * size, own + head * size);
  }
}

std::byte* address(const TensorView& view) { return static_cast<std::byte*>(view.data()); }

[[noreturn]] void reject_float(const Name& name, std::string_view member, DType dtype,
                               const std::byte* parameters, std::size_t index) {
  const double value = dtype == DType::float64 ? read<double>(parameters, index)
                                               : scalar::float_at(dtype, parameters, index);
  reject(name, member, '[', index, "] is ", value,
         ": expected a finite number in the range of float32");
}

}  // namespace

Codes codes_of(const Layout& layout, const Grouping& grouping, std::byte* data,
               std::byte* parameters) {
  const auto bytes = layout.bytes_of_parameters(grouping.groups());
  return codes_of(layout, grouping, data,
                  {parameters, parameters + bytes[0], parameters + bytes[0] + bytes[1]});
}

void read_parameters(Codec& codec, const QuantizedView& view, std::size_t first, const Codes& to,
                     Launch launch) {
  for_each_range(view, first, to,
                 [&](const Strided& part, std::size_t at, std::size_t bytes, std::byte* own) {
                   codec.gather(part, at, bytes, own, launch);
                 });
}

void write_parameters(Codec& codec, const Codes& from, const QuantizedView& view, std::size_t first,
                      Launch launch) {
  for_each_range(view, first, from,
                 [&](const Strided& part, std::size_t at, std::size_t bytes, const std::byte* own) {
                   codec.scatter(own, part, at, bytes, launch);
                 });
}

HeldCodes::HeldCodes(const DeviceStream& on, const Layout& layout, const QuantizedView& view) {
  if (view.scale.contiguous() && view.zero_point.contiguous()) {
    codes = codes_of(layout, layout.grouping(), address(view.data),
                     {address(view.tensor_scale), address(view.scale), address(view.zero_point)});
    return;
  }
  copy = on.codec.borrow(layout.parameter_bytes(layout.groups()), on.stream);
  codes = codes_of(layout, layout.grouping(), address(view.data), copy.get());
  read_parameters(on.codec, view, 0, codes, on.launch());
}

void check_parameters(const DeviceStream& on, Codes codes, const Name& name) {
  PerParameter<std::vector<std::byte>> spare;
  const auto to_host = [&](std::byte*& values, std::size_t bytes, std::vector<std::byte>& room) {
    if (values != nullptr) values = const_cast<std::byte*>(on.fetch(values, bytes, room).data());
  };
  const std::size_t groups = codes.grouping.groups();
  to_host(codes.tensor_scale, sizeof(float), spare[0]);
  to_host(codes.scale, bytes_of(codes.scale_dtype, groups), spare[1]);
  to_host(codes.zero_point, bytes_of(codes.zero_point_dtype, groups), spare[2]);

  if (!scalar::is_finite(scalar::tensor_scale_of(codes))) {
    reject_float(name, ".tensor_scale", DType::float32, codes.tensor_scale, 0);
  }
  if (const auto index = first_bad_scale(codes)) {
    reject_float(name, ".scale", codes.scale_dtype, codes.scale, *index);
  }
  if (const auto index = first_bad_zero_point(codes)) {
    const DType dtype = codes.zero_point_dtype;
    if (is_compressible(dtype)) reject_float(name, ".zero_point", dtype, codes.zero_point, *index);
    const IntegerRange range = code_range(codes.dtype);
    reject(name, ".zero_point[", *index, "] is ",
           scalar::integer_at(dtype, codes.zero_point, *index), ": expected ", range.lowest, " to ",
           range.highest, " for ", to_string(codes.dtype), " codes");
  }
}

}  // namespace qccl::detail
