#include "cuda/codec/codec.hpp"
#include "cuda/codec/runtime.hpp"
#include "pack/pack.hpp"
#include "qccl/cuda_functions.hpp"
#include "quantized/quantize.hpp"

namespace qccl::cuda {
namespace {

using detail::concat;

/// The current GPU, and the stream of one call.
class Gpu {
 public:
  explicit Gpu(Stream stream) : on_{*codec_, Device::cuda, stream, chunk} {}

  operator const detail::DeviceStream&() const { return on_; }  // NOLINT(*-explicit-constructor)

  // DeviceStream checks the side that a view claims. These check where its memory really is.

  void check_buffer(std::span<const std::byte> buffer) const {
    if (!buffer.empty()) detail::check_side("the buffer", buffer.data(), Device::cuda, device_);
  }
  void check(std::string_view name, const TensorView& view) const {
    if (view.count() != 0) detail::check_side(name, view.data(), view.device(), device_);
  }
  void check(std::string_view name, const QuantizedView& view) const {
    check(concat(name, ".data"), view.data);
    for (std::size_t i = 0; i < detail::parameter_members.size(); ++i) {
      check(concat(name, detail::parameter_names[i]), view.*detail::parameter_members[i]);
    }
  }

 private:
  /// Enough elements that a kernel outlasts its launch.
  static constexpr std::size_t chunk = std::size_t{1} << 23;

  int device_ = detail::current_device();
  std::shared_ptr<detail::Codec> codec_ = detail::cuda_codec(device_);
  detail::DeviceStream on_;
};

template <class Body>
auto on_gpu(std::string_view function, Stream stream, const Body& body) {
  return detail::in_call(function, [&] { return body(Gpu(stream)); });
}

}  // namespace

QuantizedTensor quantize(const TensorView& values, const Scheme& scheme, Stream stream) {
  return on_gpu("cuda::quantize", stream, [&](const Gpu& gpu) {
    gpu.check("values", values);
    return detail::quantize(gpu, values, scheme);
  });
}

void quantize_dynamic(const TensorView& values, const QuantizedView& output, Stream stream) {
  on_gpu("cuda::quantize_dynamic", stream, [&](const Gpu& gpu) {
    gpu.check("values", values);
    gpu.check("output", output);
    detail::quantize_dynamic(gpu, values, output);
  });
}

void calibrate(const TensorView& values, const QuantizedView& output, Stream stream) {
  on_gpu("cuda::calibrate", stream, [&](const Gpu& gpu) {
    gpu.check("values", values);
    gpu.check("output", output);
    detail::calibrate(gpu, values, output);
  });
}

void quantize_into(const TensorView& values, const QuantizedView& output, Stream stream) {
  on_gpu("cuda::quantize_into", stream, [&](const Gpu& gpu) {
    gpu.check("values", values);
    gpu.check("output", output);
    detail::quantize_into(gpu, values, output);
  });
}

void dequantize(const QuantizedView& input, const TensorView& values, Stream stream) {
  on_gpu("cuda::dequantize", stream, [&](const Gpu& gpu) {
    gpu.check("input", input);
    gpu.check("values", values);
    detail::dequantize(gpu, input, values);
  });
}

std::span<std::byte> pack(const QuantizedViews& tensors, std::span<std::byte> buffer,
                          Stream stream) {
  return on_gpu("cuda::pack", stream, [&](const Gpu& gpu) {
    const auto views = tensors.views();
    for (std::size_t i = 0; i < views.size(); ++i) {
      gpu.check(concat(detail::name_in_list("tensors", i, views.size())), views[i]);
    }
    gpu.check_buffer(buffer);
    return detail::pack(gpu, views, buffer);
  });
}

std::vector<QuantizedView> unpack(std::span<const std::byte> buffer, Stream stream) {
  return on_gpu("cuda::unpack", stream, [&](const Gpu& gpu) {
    gpu.check_buffer(buffer);
    return detail::unpack(gpu, buffer);
  });
}

OnGpu on(Stream stream) { return {detail::cuda_codec(detail::current_device()), stream}; }

}  // namespace qccl::cuda
