#include "torch/round_trip.hpp"

#include <future>

#include "qccl/encode.hpp"
#include "torch/bucket.hpp"

namespace qccl::pytorch {

std::pair<at::Tensor, std::size_t> round_trip(const at::Tensor& values, const std::string& name) {
  const Format format = parse_format(name);
  const std::vector<std::byte> encoded = encode(view_of(values), format);
  const at::Tensor decoded = at::empty_like(values);
  decode(encoded, format, view_of(decoded));
  return {decoded, encoded.size()};
}

/// It is a real sum of two ranks, the second of which adds zeros.
std::pair<at::Tensor, std::size_t> round_trip_gradients(
    const at::Tensor& values, const std::vector<std::vector<std::int64_t>>& shapes,
    const std::string& name) {
  const Format format = parse_format(name);
  std::vector<Bucket::Member> members;
  for (const std::vector<std::int64_t>& shape : shapes) members.push_back({shape});
  const auto rank = [&](std::unique_ptr<Transport> transport, const at::Tensor& input,
                        const at::Tensor& output) {
    Communicator comm(std::move(transport), {.shared_memory = false, .lossless = false});
    Bucket bucket(members);
    constexpr int calls_to_a_typical_one = 4;
    for (int call = 0; call < calls_to_a_typical_one; ++call) {
      comm.reset_stats();
      comm.all_reduce(view_of(input), bucket.views_in(output),
                      {.format = format, .equalizer = &bucket.equalizer()});
    }
    return comm.stats().at(0).wire_bytes;
  };
  auto transports = local_transports(2);
  const at::Tensor result = at::empty_like(values), zeros = at::zeros_like(values);
  auto peer = std::async(std::launch::async, rank, std::move(transports[1]), zeros, zeros.clone());
  const std::size_t sent = rank(std::move(transports[0]), values, result);
  return {result, (sent + peer.get()) / 2};
}

}  // namespace qccl::pytorch
