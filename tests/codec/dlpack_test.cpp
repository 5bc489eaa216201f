// Views of DLPack's own DLTensor.

#include <dlpack/dlpack.h>

#include <array>

#include "qccl/tensor.hpp"
#include "support/catch.hpp"

namespace qccl {
namespace {

TensorView view_of(DLDataTypeCode code, std::uint8_t bits, DLDeviceType device = kDLCPU,
                   std::uint16_t lanes = 1) {
  static std::array<double, 4> memory{};
  std::int64_t size = 2;
  return DLTensor{.data = memory.data(),
                  .device = {device, 0},
                  .ndim = 1,
                  .dtype = {static_cast<std::uint8_t>(code), bits, lanes},
                  .shape = &size};
}

TEST_CASE("A DLTensor keeps its dtype and its device", "[dlpack]") {
  CHECK(view_of(kDLInt, 4).dtype() == DType::int4);
  CHECK(view_of(kDLUInt, 64).dtype() == DType::uint64);
  CHECK(view_of(kDLFloat, 16).dtype() == DType::float16);
  CHECK(view_of(kDLBfloat, 16).dtype() == DType::bfloat16);
  CHECK(view_of(kDLBool, 8).dtype() == DType::boolean);
  CHECK(view_of(kDLFloat8_e4m3fn, 8).dtype() == DType::float8_e4m3fn);
  CHECK(view_of(kDLFloat8_e5m2, 8).dtype() == DType::float8_e5m2);
  CHECK(view_of(kDLFloat8_e8m0fnu, 8).dtype() == DType::float8_e8m0fnu);
  const TensorView pairs = view_of(kDLFloat4_e2m1fn, 4, kDLCPU, 2);
  CHECK((pairs.dtype() == DType::float4_e2m1fn && pairs.count() == 4 && pairs.contiguous()));
  for (const DLDeviceType device : {kDLCPU, kDLCUDAHost, kDLCUDA, kDLCUDAManaged}) {
    const TensorView view = view_of(kDLFloat, 32, device);
    CHECK(view.defect() == nullptr);
    CHECK((view.device() == Device::cuda) == (device == kDLCUDA || device == kDLCUDAManaged));
  }
}

TEST_CASE("A DLTensor that qccl cannot take says why", "[dlpack]") {
  for (const TensorView& view :
       {view_of(kDLComplex, 64), view_of(kDLFloat8_e4m3fnuz, 8), view_of(kDLFloat, 32, kDLCPU, 2),
        view_of(kDLFloat, 32, kDLROCM)}) {
    REQUIRE(view.defect() != nullptr);
    CHECK_THAT(view.defect(), ContainsSubstring("DLPack"));
  }
}

}  // namespace
}  // namespace qccl
