// Packed buffers, and their tables as they arrive from peers.

#include <algorithm>
#include <array>
#include <cstdint>

#include "pack/table.hpp"
#include "qccl/pack.hpp"
#include "support/allocations.hpp"
#include "target.hpp"

namespace qccl::fuzz {
namespace {

void check_table(std::span<const std::byte> bytes) {
  detail::Table table;
  if (!accepts([&] { table.parse(bytes); })) return;
  std::vector<detail::Layout> layouts;
  for (const detail::Entry& entry : table.entries()) {
    require(entry.data + entry.layout.data_bytes() <= table.total_bytes(),
            "the data lies within the buffer");
    const auto sizes = entry.layout.bytes_of_parameters(entry.layout.groups());
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      require(entry.parameters[i] + sizes[i] <= table.parameters_end(),
              "the parameters lie within the buffer");
    }
    layouts.push_back(entry.layout);
  }
  detail::Table again;
  again.assign(layouts);
  require(std::ranges::equal(again.bytes(), bytes.first(table.bytes().size())),
          "a list of layouts has one table");
}

/// Whatever unpack gives can be dequantized or is refused, and nothing outside it is read.
void check_values(const QuantizedView& tensor) {
  std::vector<float> values(tensor.data.count());
  accepts([&] { dequantize(tensor, values); });
}

}  // namespace

std::vector<std::string> seeds() {
  std::array<std::uint8_t, 256> codes{1, 2, 3};
  const std::array<float, 3> scales{0.5F, 2, 1e-3F};
  const std::array<Float16, 3> halves{{{0x3c00}, {0x0001}, {0x7bff}}};
  const std::array<std::int32_t, 3> zeros{0, 7, 1};
  const double scale = 0.25;
  const auto data = [&](DType dtype, Dims shape) { return TensorView(codes.data(), dtype, shape); };
  const std::vector<QuantizedView> tensors{
      {.data = data(DType::int8, {2, 3}), .scale = scales, .zero_point = zeros, .axis = 1},
      {.data = data(DType::uint4, {9}), .scale = halves, .zero_point = zeros, .block = 4},
      {.data = data(DType::float8_e4m3fn, {130}), .scale = scale},
      {.data = data(DType::float4_e2m1fn, {2, 40}),
       .scale = data(DType::float8_e4m3fn, {2, 3}),
       .block_shape = {16},
       .tensor_scale = scales[0]},
      {.data = data(DType::float8_e5m2, {3, 64}),
       .scale = data(DType::float8_e8m0fnu, {3, 2}),
       .block_shape = {32}},
      {.data = data(DType::uint4, {3, 5, 9}),
       .scale = data(DType::float32, {12}),
       .zero_point = data(DType::float16, {12}),
       .block_shape = {2, 2, 5}},
      {.data = data(DType::int64, {})},
      {.data = data(DType::bfloat16, {0, 1 << 20, 1})}};
  std::vector<std::string> all;
  const auto add = [&](const QuantizedViews& list) {
    const std::vector<std::byte> packed = pack(list);
    all.emplace_back(reinterpret_cast<const char*>(packed.data()), packed.size());
  };
  for (const QuantizedView& tensor : tensors) add(tensor);
  add(tensors);
  add({});
  return all;
}

bool check(std::string_view input) {
  const auto bytes = std::as_bytes(std::span(input));
  check_table(bytes);
  std::vector<QuantizedView> tensors;
  take_allocated_bytes();
  const bool valid = accepts([&] { tensors = unpack(bytes); });
  require(take_allocated_bytes() <= 8192 + tensors.size() * sizeof(QuantizedView),
          "unpack allocates only its result, or a message");
  require(!valid || std::ranges::equal(pack(tensors), bytes), "packing gives the same bytes");
  std::ranges::for_each(tensors, check_values);
  return valid;
}

}  // namespace qccl::fuzz
