// Four ranks each hold a qint8 tensor with its own scale and zero point, and all gather all four.
// The ranks are threads here; with qccl::mpi_transport they would be processes.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <future>
#include <qccl/qccl.hpp>
#include <vector>

namespace {

constexpr int ranks = 4;

/// What a framework keeps for a quantized tensor: value = (code - zero_point) * scale.
struct Activations {
  explicit Activations(int rank)
      : codes(1000), scale(0.25F / static_cast<float>(rank + 1)), zero_point(10 * rank - 15) {
    std::ranges::generate(codes, [next = rank]() mutable { return std::int8_t(next += 7); });
  }

  std::vector<std::int8_t> codes;
  float scale;
  std::int32_t zero_point;
};

/// Returns whether every tensor arrived bit for bit.
bool run_rank(std::unique_ptr<qccl::Transport> transport) {
  qccl::Communicator comm{std::move(transport)};
  const Activations mine(comm.rank());

  const std::vector<qccl::QuantizedTensor> all = comm.all_gather(
      qccl::QuantizedView{.data = mine.codes, .scale = mine.scale, .zero_point = mine.zero_point});

  bool intact = true;
  for (int rank = 0; rank < ranks; ++rank) {
    const qccl::QuantizedView& got = all[rank].view();
    const std::span codes(static_cast<const std::int8_t*>(got.data.data()), got.data.count());
    const auto scale = *static_cast<const float*>(got.scale.data());
    const auto zero_point = *static_cast<const std::int32_t*>(got.zero_point.data());

    const Activations sent(rank);
    intact &= std::ranges::equal(codes, sent.codes) && scale == sent.scale &&
              zero_point == sent.zero_point;

    if (comm.rank() != 0) continue;
    std::vector<float> values(codes.size());
    qccl::dequantize(got, values);
    std::printf("from rank %d: scale %.4f, zero point %3d, first code %2d = %+.4f\n", rank, scale,
                zero_point, codes[0], values[0]);
  }
  return intact;
}

}  // namespace

int main() {
  std::vector<std::future<bool>> threads;
  for (auto& transport : qccl::local_transports(ranks)) {
    threads.push_back(std::async(std::launch::async, run_rank, std::move(transport)));
  }
  const bool intact = std::ranges::all_of(threads, [](auto& thread) { return thread.get(); });
  std::puts(intact ? "every rank has all four tensors, bit for bit" : "a tensor was damaged");
  return intact ? 0 : 1;
}
