// The public encode and decode.

#include <algorithm>
#include <utility>

#include "harness.hpp"
#include "qccl/encode.hpp"
#include "qccl/error.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

TEST_CASE("encode and decode give the oracle's bytes at any size and address", "[functions]") {
  std::mt19937 random(1);
  for_each_format_and_dtype([&](Format format, DType dtype) {
    for (const std::int64_t count : {1, 33, 256, 5001}) {
      format.block = blocks[random() % blocks.size()];
      CAPTURE(count, format.block);
      const Bytes tensor = oracle::to_tensor(dtype, uniform(count, 100, random));
      const TensorView values(tensor.data(), dtype, {count});
      const Bytes expected = oracle::encode(format, oracle::from_tensor(dtype, tensor));
      CHECK(encoded_bytes(values, format) == expected.size());
      CHECK(difference(qccl::encode(values, format), expected) == "none");

      Guarded buffer(Bytes(expected.size()), 3);
      const auto encoded = qccl::encode(values, format, {buffer.data(), expected.size() + 1});
      CHECK(difference(encoded, expected) == "none");
      CHECK(difference(buffer.contents(), expected) == "none");

      for (const DType to : compressible) {
        Guarded output(Bytes(bytes_of(to, count)), 1);
        qccl::decode(encoded, format, TensorView(output.data(), to, {count}));
        const Floats decoded = oracle::decode(format, to, expected.data(), count);
        CHECK(difference(output.contents(), oracle::to_tensor(to, decoded)) == "none");
      }
    }
  });
}

TEST_CASE("encode and decode take a strided view in row-major order", "[functions]") {
  std::mt19937 random(2);
  const Floats matrix = uniform(600, 1, random);
  Floats column;
  for (std::size_t i = 0; i < 300; ++i) column.push_back(matrix[2 * i]);
  const Bytes encoded = qccl::encode(TensorView(matrix.data(), {300}, {2}), int4);
  CHECK(difference(encoded, oracle::encode(int4, column)) == "none");

  Floats output = matrix;
  qccl::decode(encoded, int4, TensorView(output.data(), {300}, {2}));
  Floats expected = matrix;
  const Floats decoded = oracle::decode(int4, DType::float32, encoded.data(), 300);
  for (std::size_t i = 0; i < 300; ++i) expected[2 * i] = decoded[i];
  CHECK(output == expected);
}

TEST_CASE("encode takes no values, and takes auto as int8", "[functions]") {
  Floats values;
  CHECK(qccl::encode(values, int8).empty());
  CHECK_NOTHROW(qccl::decode({}, int8, values));
  values = {1, -2, 3};
  CHECK((qccl::encode(values, automatic) == oracle::encode(int8, values)));
}

TEST_CASE("encode and decode name a bad argument and change nothing", "[functions]") {
  Floats values(100, 1);
  Bytes buffer(132);
  const auto refused = [](const auto& call, const char* text) {
    CHECK_THROWS_AS(call(), ArgumentError);
    CHECK_THROWS_WITH(call(), ContainsSubstring(text));
  };
  refused([&] { qccl::encode(values, exact); }, "encode: the format is exact");
  refused([&] { encoded_bytes(values, {Encoding::int8, 100}); }, "block is 100");
  refused([&] { qccl::encode(TensorView(buffer.data(), DType::int32, {4}), int8); }, "dtype int32");
  refused([&] { qccl::encode(TensorView(values.data(), {4}, {}, Device::cuda), int8); }, "CUDA");
  refused([&] { qccl::encode(TensorView(values.data(), {-4}), int8); }, "negative size");
  refused([&] { qccl::encode(values, int8, std::span(buffer).first(131)); }, "at least 132");
  refused([&] { qccl::decode(buffer, int4, values); }, "decode: the encoded form has 132 bytes");
  refused([&] { qccl::decode(buffer, int8, std::as_const(values)); }, "decode: values");
  const auto inside = std::as_writable_bytes(std::span(values)).last(132);
  refused([&] { qccl::encode(values, int8, inside); }, "shares memory");
  refused([&] { qccl::decode(inside, int8, values); }, "shares memory");
  CHECK(values == Floats(100, 1));
  CHECK((buffer == Bytes(132)));
}

}  // namespace
}  // namespace qccl::test
