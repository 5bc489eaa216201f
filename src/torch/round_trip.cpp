#include "torch/round_trip.hpp"

#include "qccl/encode.hpp"
#include "torch/call.hpp"

namespace qccl::pytorch {

std::pair<at::Tensor, std::size_t> round_trip(const at::Tensor& values, const std::string& name) {
  const Format format = parse_format(name);
  const std::vector<std::byte> encoded = encode(view_of(values), format);
  const at::Tensor decoded = at::empty_like(values);
  decode(encoded, format, view_of(decoded));
  return {decoded, encoded.size()};
}

}  // namespace qccl::pytorch
