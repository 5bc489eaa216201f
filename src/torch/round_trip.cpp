#include "torch/round_trip.hpp"

#include "codec/codec.hpp"
#include "format/layout.hpp"
#include "torch/call.hpp"

namespace qccl::pytorch {

std::pair<at::Tensor, std::size_t> round_trip(const at::Tensor& values, const std::string& name) {
  const Format format = parse_format(name);
  const TensorView view = view_of(values);
  if (format.encoding == Encoding::exact) detail::reject("'exact' is not a lossy format");
  if (!is_compressible(view.dtype()) || !view.contiguous() || !values.is_cpu()) {
    detail::reject("expected a contiguous float32, float16 or bfloat16 tensor on the CPU");
  }
  const at::Tensor decoded = at::empty_like(values);
  std::vector<std::byte> encoded(detail::encoded_bytes(format, view.count()));
  const detail::Term term{static_cast<const std::byte*>(view.data())};
  const detail::FusedStep step{.count = view.count(),
                               .terms = {&term, 1},
                               .encoded = encoded.data(),
                               .stored = static_cast<std::byte*>(decoded.data_ptr())};
  if (step.count > 0) detail::cpu_codec()->fuse(format, view.dtype(), {&step, 1}, {});
  return {decoded, encoded.size()};
}

}  // namespace qccl::pytorch
