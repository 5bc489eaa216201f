// A program that links qccl::cuda works without a driver or a GPU. CTest hides any GPU from it.

#include <array>

#include "cuda/codec/codec.hpp"
#include "qccl/cuda_functions.hpp"
#include "qccl/error.hpp"
#include "support/catch.hpp"

namespace qccl {
namespace {

constexpr std::array values{-127.0F, 0.0F, 3.0F, 127.0F};

TEST_CASE("CPU tensors are served") {
  std::array<float, values.size()> restored{};
  dequantize(quantize(values, {.symmetric = true}), restored);
  CHECK(restored == values);
  CHECK_NOTHROW(detail::check_side("values", values.data(), Device::cpu, 0));
}

TEST_CASE("a GPU call says what it lacks") {
  const TensorView on_gpu(values.data(), {std::ssize(values)}, {}, Device::cuda);
  const auto says_so = ContainsSubstring("needs an NVIDIA GPU and its driver");
  CHECK_THROWS_AS(detail::cuda_codec(0), ArgumentError);
  CHECK_THROWS_WITH(detail::cuda_codec(0), says_so);
  CHECK_THROWS_WITH(detail::check_side("values", values.data(), Device::cuda, 0), says_so);
  CHECK_THROWS_WITH(cuda::quantize(on_gpu, {}, nullptr),
                    says_so && ContainsSubstring("cuda::quantize"));
  CHECK_THROWS_WITH(cuda::calibrate(on_gpu, {}, nullptr), says_so);
  CHECK_THROWS_WITH(cuda::quantize_into(on_gpu, {}, nullptr), says_so);
  CHECK_THROWS_WITH(cuda::dequantize({}, on_gpu, nullptr), says_so);
  CHECK_THROWS_WITH(cuda::pack({}, {}, nullptr), says_so);
  CHECK_THROWS_WITH(cuda::unpack({}, nullptr), says_so);
}

}  // namespace
}  // namespace qccl
