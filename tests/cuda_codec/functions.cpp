#include "cuda_codec/functions.hpp"

#include "qccl/pack.hpp"
#include "support/text.hpp"

namespace qccl::test {

void compare_functions(const Subject& subject, const Functions& functions, Dice& dice) {
  const Functions host{qccl::quantize,
                       qccl::calibrate,
                       qccl::quantize_into,
                       qccl::dequantize,
                       [](const auto& tensors, auto buffer) { return qccl::pack(tensors, buffer); },
                       qccl::unpack};
  constexpr std::int64_t rows = 24;
  constexpr std::int64_t columns = 160;
  for (const Scheme& scheme :
       {Scheme{}, Scheme{.codes = DType::uint8, .axis = 0}, Scheme{.axis = 1},
        Scheme{.codes = DType::int4, .block = 32},
        Scheme{.codes = DType::float8_e4m3fn, .block = 128},
        Scheme{.codes = DType::float8_e4m3fn, .block_shape = {16, 128}}, mxfp8, mxfp4, nvfp4}) {
    const DType dtype = dice.pick(value_dtypes);
    const Bytes values = dice.values(dtype, rows * columns, false);
    const TensorView model(values.data(), dtype, {rows, columns});
    const std::size_t size = packed_bytes(quantize(model, scheme).view());

    Twins twins(subject, dice);
    const std::size_t input = twins.add(values, bytes_of(dtype));
    const std::size_t output = twins.add(dice.bytes(values.size()), bytes_of(dtype));
    const std::size_t first = twins.add(size);
    const std::size_t second = twins.add(size);
    twins.compare(
        detail::concat("the functions on ", to_string(dtype), " and ", to_string(scheme.codes)),
        [&](const Twins::Side& side) {
          const bool on_host = &side.codec != &subject.codec;
          const Functions& call = on_host ? host : functions;
          const Device device = on_host ? Device::cpu : Device::cuda;
          const auto by_rows = [&](std::size_t buffer) {
            return TensorView(side[buffer], dtype, {rows, columns}, {}, device);
          };
          const auto by_columns = [&](std::size_t buffer) {
            return TensorView(side[buffer], dtype, {rows, columns}, {1, rows}, device);
          };

          const QuantizedTensor tensor = call.quantize(by_rows(input), scheme);
          call.dequantize(call.unpack(call.pack(tensor.view(), {side[first], size})).at(0),
                          by_columns(output));
          call.calibrate(by_columns(input), tensor);
          call.quantize_into(by_columns(input), tensor);
          call.pack(tensor.view(), {side[second], size});
        });
  }
}

}  // namespace qccl::test
