#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "qccl/tensor.hpp"
#include "support/memory.hpp"
#include "tensor/strided.hpp"

namespace qccl {
namespace {

// No memory is this large, and sums of byte offsets below it cannot overflow.
constexpr std::int64_t max_extent = std::int64_t{1} << 52;

bool product_fits(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && product <= max_extent && product >= -max_extent;
}

struct DLPackType {
  DLDataTypeCode code;
  DType dtype;
};

constexpr std::array<DLPackType, 19> dlpack_types{{
    {kDLInt, DType::int4},
    {kDLInt, DType::int8},
    {kDLInt, DType::int16},
    {kDLInt, DType::int32},
    {kDLInt, DType::int64},
    {kDLUInt, DType::uint4},
    {kDLUInt, DType::uint8},
    {kDLUInt, DType::uint16},
    {kDLUInt, DType::uint32},
    {kDLUInt, DType::uint64},
    {kDLFloat, DType::float16},
    {kDLFloat, DType::float32},
    {kDLFloat, DType::float64},
    {kDLBfloat, DType::bfloat16},
    {kDLBool, DType::boolean},
    {kDLFloat8_e4m3fn, DType::float8_e4m3fn},
    {kDLFloat8_e5m2, DType::float8_e5m2},
    {kDLFloat8_e8m0fnu, DType::float8_e8m0fnu},
    {kDLFloat4_e2m1fn, DType::float4_e2m1fn},
}};

}  // namespace

TensorView::TensorView(const void* data, DType dtype, Dims shape, Dims strides,
                       Device device) noexcept
    : TensorView(const_cast<void*>(data), dtype, shape, strides, device) {
  writable_ = false;
}

TensorView::TensorView(void* data, DType dtype, Dims shape, Dims strides, Device device) noexcept
    : data_(data), dtype_(dtype), device_(device) {
  defect_ = [&]() -> const char* {
    if (bits_of(dtype) == 0) return "has an unknown dtype";
    if (shape.size() > max_dims) return "has more than 16 dimensions";
    if (!strides.empty() && strides.size() != shape.size()) return "needs one stride a dimension";
    dims_ = static_cast<std::uint8_t>(shape.size());
    std::int64_t dense = 1;
    bool empty = false;
    for (std::size_t d = dims_; d-- > 0;) {
      shape_[d] = shape[d];
      strides_[d] = strides.empty() ? dense : strides[d];
      if (shape[d] < 0) return "has a negative size";
      empty |= shape[d] == 0;
      if (shape[d] <= 1) continue;
      if (!product_fits(dense, shape[d]) || !product_fits(strides_[d], shape[d])) {
        return "spans more than 2^52 elements";
      }
      contiguous_ &= strides_[d] == dense;
      dense *= shape[d];
    }
    contiguous_ |= empty;
    if (!empty && data == nullptr) return "has elements but a null pointer";
    count_ = empty ? 0 : static_cast<std::size_t>(dense);
    return nullptr;
  }();
}

void TensorView::adopt_dlpack(int code, int bits, int lanes, int device_type) noexcept {
  const auto* type = std::find_if(dlpack_types.begin(), dlpack_types.end(), [&](DLPackType known) {
    return static_cast<int>(known.code) == code &&
           bits_of(known.dtype) == static_cast<std::size_t>(bits);
  });
  const bool pairs = bits == 4 && lanes == 2;
  if (type == dlpack_types.end() || (lanes != 1 && !pairs)) {
    defect_ = "has a DLPack dtype that qccl does not take";
  } else if (!pairs || defect_ != nullptr) {
    dtype_ = type->dtype;
  } else if (dims_ == 0 || (shape().back() > 1 && strides().back() != 1)) {
    defect_ = "has pairs of 4-bit codes that do not lie along its last axis";
  } else {
    // Its shape and strides count pairs.
    auto sizes = shape_;
    auto steps = strides_;
    for (std::size_t d = 0; d < dims_; ++d) steps[d] = sizes[d] > 1 ? 2 * steps[d] : 0;
    sizes[dims_ - 1] *= 2;
    steps[dims_ - 1] = 1;
    *this = TensorView(data_, type->dtype, Dims(sizes.data(), dims_), Dims(steps.data(), dims_));
  }

  if (device_type == kDLCUDA || device_type == kDLCUDAManaged) {
    device_ = Device::cuda;
  } else if (device_type != kDLCPU && device_type != kDLCUDAHost) {
    defect_ = "is on a DLPack device that is neither a CPU nor a CUDA GPU";
  }
}

detail::Strided detail::strided(const TensorView& view) {
  Strided out{.data = static_cast<std::byte*>(view.data()), .run = view.bytes()};
  if (view.contiguous()) return out;

  // Rows of 4-bit codes are whole bytes.
  const auto bits = static_cast<std::int64_t>(bits_of(view.dtype()));
  std::size_t d = view.shape().size();
  out.run = bytes_of(view.dtype(), bits == 4 ? static_cast<std::size_t>(view.shape()[--d]) : 1);
  while (d-- > 0) {
    const std::int64_t size = view.shape()[d];
    if (size == 1) continue;
    const std::int64_t stride = view.strides()[d] * bits / 8;
    const int last = out.dims - 1;
    if (out.dims == 0 && stride == static_cast<std::int64_t>(out.run)) {
      out.run *= static_cast<std::size_t>(size);
    } else if (out.dims > 0 && stride == out.strides[last] * out.shape[last]) {
      out.shape[last] *= size;
    } else {
      out.shape[out.dims] = size;
      out.strides[out.dims++] = stride;
    }
  }
  return out;
}

detail::Tiling::Tiling(const Strided& view) {
  const auto stride = [&](int d) { return static_cast<std::size_t>(std::abs(view.strides[d])); };
  std::size_t runs = 1;
  for (int d = 1; d < view.dims; ++d) {
    runs *= static_cast<std::size_t>(view.shape[d - 1]);
    if (stride(d) == 0 || stride(d) >= std::min(stride(dim), cache_line)) continue;
    dim = d;
    columns = runs;
    panel = runs * view.run *
            std::min(static_cast<std::size_t>(view.shape[d]), ceil_div(cache_line, stride(d)));
  }
}

}  // namespace qccl
