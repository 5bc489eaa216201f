// The functions of the C API that need no communicator.

#include "c/convert.hpp"
#include "c/handles.hpp"
#include "qccl/encode.hpp"
#include "qccl/pack.hpp"

using namespace qccl;
using namespace qccl::detail::c;

namespace {

static_assert(QCCL_FLOAT8_E8M0FNU == static_cast<int>(DType::float8_e8m0fnu) &&
                  bits_of(static_cast<DType>(QCCL_FLOAT8_E8M0FNU + 1)) == 0,
              "qccl/c/tensor.h must list every dtype");

constexpr qccl_scheme to_c(const Scheme& scheme) {
  return {.codes = static_cast<qccl_dtype>(scheme.codes),
          .blocks = blocks_of(scheme),
          .symmetric = scheme.symmetric,
          .scales = static_cast<qccl_dtype>(scheme.scales),
          .tensor_scale = scheme.tensor_scale};
}

/// Calls a function of the core or, with a `gpu`, its twin of qccl::cuda.
#define ON_DEVICE(gpu, function, ...) \
  ((gpu) != nullptr ? (gpu)->function(__VA_ARGS__, (gpu)->on.stream) : function(__VA_ARGS__))

}  // namespace

constinit const qccl_scheme qccl_mxfp8 = to_c(mxfp8), qccl_mxfp4 = to_c(mxfp4),
                            qccl_nvfp4 = to_c(nvfp4);

qccl_status qccl_quantize(const qccl_tensor* values, const qccl_scheme* scheme, const qccl_gpu* gpu,
                          qccl_list** output) {
  return create(output, [&] {
    std::vector<QuantizedTensor> one;
    one.push_back(ON_DEVICE(gpu, quantize, view_of(values), scheme_of(scheme)));
    return std::make_unique<List>(std::move(one));
  });
}

qccl_status qccl_calibrate(const qccl_tensor* values, const qccl_quantized* output,
                           const qccl_gpu* gpu) {
  return guard([&] { ON_DEVICE(gpu, calibrate, view_of(values), view_of(output)); });
}

qccl_status qccl_quantize_into(const qccl_tensor* values, const qccl_quantized* output,
                               const qccl_gpu* gpu) {
  return guard([&] { ON_DEVICE(gpu, quantize_into, view_of(values), view_of(output)); });
}

qccl_status qccl_quantize_dynamic(const qccl_tensor* values, const qccl_quantized* output,
                                  const qccl_gpu* gpu) {
  return guard([&] { ON_DEVICE(gpu, quantize_dynamic, view_of(values), view_of(output)); });
}

qccl_status qccl_dequantize(const qccl_quantized* input, const qccl_tensor* values,
                            const qccl_gpu* gpu) {
  return guard([&] { ON_DEVICE(gpu, dequantize, view_of(input), view_of(values)); });
}

qccl_status qccl_packed_bytes(const qccl_quantized* tensors, size_t count, size_t* bytes) {
  return answer(bytes, [&] { return packed_bytes(views_of(tensors, count)); });
}

qccl_status qccl_pack(const qccl_quantized* tensors, size_t count, void* buffer, size_t capacity,
                      const qccl_gpu* gpu) {
  return guard([&] { ON_DEVICE(gpu, pack, views_of(tensors, count), bytes_at(buffer, capacity)); });
}

qccl_status qccl_unpack(const void* buffer, size_t bytes, const qccl_gpu* gpu,
                        qccl_list** tensors) {
  return create(tensors, [&] {
    std::vector<QuantizedTensor> borrowed;
    for (const QuantizedView& view : ON_DEVICE(gpu, unpack, bytes_at(buffer, bytes))) {
      borrowed.emplace_back(view, nullptr);
    }
    return std::make_unique<List>(std::move(borrowed));
  });
}

const char* qccl_format_name(size_t index) {
  if (index >= formats().size()) return nullptr;
  thread_local std::string name;
  return guard([&] { name = to_string(formats()[index]); }) == QCCL_OK ? name.c_str() : nullptr;
}

qccl_status qccl_error_bound(const char* format, double* bound) {
  return answer(bound, [&] { return error_bound(format_of(format)); });
}

qccl_status qccl_encoded_bytes(const qccl_tensor* values, const char* format, size_t* bytes) {
  return answer(bytes, [&] { return encoded_bytes(view_of(values), format_of(format)); });
}

qccl_status qccl_encode(const qccl_tensor* values, const char* format, void* buffer,
                        size_t capacity, const qccl_gpu* gpu) {
  return guard(
      [&] { encode(view_of(values), format_of(format), bytes_at(buffer, capacity), on(gpu)); });
}

qccl_status qccl_decode(const void* encoded, size_t bytes, const char* format,
                        const qccl_tensor* values, const qccl_gpu* gpu) {
  return guard(
      [&] { decode(bytes_at(encoded, bytes), format_of(format), view_of(values), on(gpu)); });
}

qccl_status qccl_encode_delta(const qccl_weight* before, const qccl_weight* after, size_t count,
                              const qccl_gpu* gpu, void** delta, size_t* bytes) {
  return hand_over(delta, bytes, [&] {
    return encode_delta(weights_of(before, count), weights_of(after, count), on(gpu));
  });
}

qccl_status qccl_apply_delta(const qccl_weight* weights, size_t count, const void* delta,
                             size_t bytes, const qccl_gpu* gpu) {
  return guard([&] { apply_delta(weights_of(weights, count), bytes_at(delta, bytes), on(gpu)); });
}
