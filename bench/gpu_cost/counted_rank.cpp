#include "gpu_cost/counted_rank.hpp"

#include <algorithm>
#include <utility>

#include "communicator/bodies.hpp"
#include "cuda/transport/nccl/transport.hpp"
#include "support/memory.hpp"

namespace qccl::gpu_cost {

using namespace detail;

namespace {

constexpr std::size_t width = 256;

/// Cuts a tensor, which has whole rows of `width`, into matrices that each have a bias.
std::vector<TensorView> layers_in(const TensorView& flat, std::size_t layers) {
  std::vector<TensorView> views;
  const auto rows = static_cast<std::int64_t>(flat.count() / width / layers);
  for (auto* next = static_cast<std::byte*>(flat.data()); layers > 0; --layers) {
    for (const std::int64_t height : {rows - 1, std::int64_t{1}}) {
      const std::array<std::int64_t, 2> shape{height, width};
      next += views.emplace_back(next, flat.dtype(), shape, Dims{}, Device::cuda).bytes();
    }
  }
  return views;
}

}  // namespace

CountedRank::CountedRank(std::span<const std::uint64_t> hosts, int rank, const Config& config) {
  ledger = Ledger();
  const auto size = static_cast<int>(hosts.size());
  auto shared = std::make_shared<SharedTransport>(make_nccl_transport(0, rank, size, {}, {}));
  std::vector<Member> members;
  for (const std::uint64_t host : hosts) {
    const auto address = static_cast<int>(members.size());
    members.push_back({address, 0, address, host});
  }
  engine_ = std::make_unique<Engine>(std::move(shared), std::move(members), rank, config);
}

Counts CountedRank::count(const Job& job) {
  const auto ranks = static_cast<std::size_t>(engine_->size());
  const bool gathers = job.collective == Collective::all_gather;
  const bool scatters = job.collective == Collective::reduce_scatter;
  std::size_t whole = job.bytes / bytes_of(job.dtype);
  if (gathers || scatters || job.collective == Collective::all_to_all) whole -= whole % ranks;
  if (job.layers > 0)
    whole = round_up(whole, width * job.layers * (gathers || scatters ? ranks : 1));

  Codec& codec = *engine_->shared()->gpu()->codec();
  const auto tensor = [&](std::size_t count) {
    void* const data = codec.borrow(bytes_of(job.dtype, count), nullptr).get();
    return TensorView(data, job.dtype, {static_cast<std::int64_t>(count)}, {}, Device::cuda);
  };
  const TensorView input = tensor(gathers ? whole / ranks : whole);
  const TensorView output = tensor(scatters ? whole / ranks : whole);
  ErrorFeedback feedback(
      {reinterpret_cast<float*>(codec.borrow(whole * sizeof(float), nullptr).get()), whole});
  std::vector inputs{input}, outputs{output};
  if (job.layers > 0)
    (gathers ? inputs : outputs) = layers_in(gathers ? input : output, job.layers);
  Equalizer equalizer;
  Call call{.body = run_dense,
            .collective = job.collective,
            .options = {job.op, job.format, job.feedback ? &feedback : nullptr},
            .inputs = inputs,
            .outputs = outputs};
  if (job.layers > 0) call.options.equalizer = &equalizer;
  for (int warm = 0; warm < job.warm_up; ++warm) engine_->run(call);
  engine_->counters().reset();
  ledger.counts = Counts();
  engine_->run(call);
  return ledger.counts;
}

bool CountedRank::compressed() const {
  const Counter counter = engine_->counters().read().at(0);
  return counter.format != exact && counter.exact.total() == 0;
}

std::size_t CountedRank::nccl_bytes() {
  constexpr std::size_t mebibyte = std::size_t{1} << 20;
  // A connection's buffers for NCCL's three protocols are at its receiver, in pages of 2 MiB.
  constexpr std::size_t sending = 2 * mebibyte, receiving = 10 * mebibyte;
  // Collectives there go by a ring or by NVLS, which has two buffers of 1 MiB for each GPU.
  constexpr std::size_t nvls = 8 * 2 * mebibyte;
  std::size_t bytes = 0;
  for (const Connections& comm : ledger.communicators) {
    const auto channels = [&](int wanted) {
      return static_cast<std::size_t>(std::min(wanted, comm.most_channels));
    };
    bytes += channels(32) * (comm.to.size() * sending + comm.from.size() * receiving);
    if (comm.collectives) bytes += channels(24) * (sending + receiving) + channels(16) * nvls;
  }
  return bytes;
}

}  // namespace qccl::gpu_cost
