// The NCCL transport, and NCCL's collectives as the baseline.

#include "qccl/nccl.hpp"

#include "contenders.hpp"
#include "cuda/codec/codec.hpp"
#include "cuda/transport/nccl/sharing.hpp"
#include "cuda/transport/nccl/types.hpp"
#include "cuda/transport/nccl/wires.hpp"

namespace qccl::perf {
namespace {

using detail::check_nccl;

class Baseline {
 public:
  explicit Baseline(World& world) : rank_(world.rank()), ranks_(world.size()) {
    ncclUniqueId id{};
    if (rank_ == 0) check_nccl(ncclGetUniqueId(&id), "opening its rendezvous");
    ncclConfig_t blocking = NCCL_CONFIG_INITIALIZER;
    check_nccl(ncclCommInitRankConfig(&comm_, ranks_, world.gather(id)[0], rank_, &blocking),
               "making a communicator");
  }
  Baseline(const Baseline&) = delete;
  Baseline& operator=(const Baseline&) = delete;
  ~Baseline() { ncclCommDestroy(comm_); }

  ncclComm_t comm() const { return comm_; }

  ncclResult_t run(const PlainCall& call) const {
    const ncclDataType_t type = detail::nccl_type(call.dtype).value();
    const ncclRedOp_t op = detail::nccl_op(call.op);
    cudaStream_t stream = detail::cuda_stream(call.stream);
    const std::size_t bytes = bytes_of(call.dtype, call.count);
    switch (call.collective) {
      case Collective::all_reduce:
        return ncclAllReduce(call.input, call.output, call.count, type, op, comm_, stream);
      case Collective::reduce:
        return ncclReduce(call.input, call.output, call.count, type, op, call.root, comm_, stream);
      case Collective::reduce_scatter:
        return ncclReduceScatter(call.input, call.output, call.count, type, op, comm_, stream);
      case Collective::all_gather:
        return ncclAllGather(call.input, call.output, call.count, type, comm_, stream);
      case Collective::broadcast:
        return ncclBroadcast(call.input, call.output, call.count, type, call.root, comm_, stream);
      case Collective::all_to_all:
        return exchange(call.input, call.output, bytes, true, stream);
      case Collective::send:
        ncclGroupStart();
        ncclSend(call.input, bytes, ncclUint8, (rank_ + 1) % ranks_, comm_, stream);
        ncclRecv(call.output, bytes, ncclUint8, (rank_ + ranks_ - 1) % ranks_, comm_, stream);
        return ncclGroupEnd();
      default:
        return ncclAllReduce(token_.get(), token_.get(), 1, ncclUint8, ncclMax, comm_, stream);
    }
  }

  /// Sends part r of `from` to rank r. The end of a group reports an error of any of its calls.
  ncclResult_t exchange(const void* from, void* to, std::size_t bytes, bool with_self,
                        cudaStream_t stream) const {
    ncclGroupStart();
    for (int peer = 0; peer < ranks_; ++peer) {
      if (peer == rank_ && !with_self) continue;
      const std::size_t at = bytes * static_cast<std::size_t>(peer);
      ncclSend(static_cast<const std::byte*>(from) + at, bytes, ncclUint8, peer, comm_, stream);
      ncclRecv(static_cast<std::byte*>(to) + at, bytes, ncclUint8, peer, comm_, stream);
    }
    return ncclGroupEnd();
  }

 private:
  int rank_, ranks_;
  ncclComm_t comm_ = nullptr;
  /// What a barrier reduces.
  std::shared_ptr<std::byte> token_ = detail::cuda_codec(detail::current_device())->allocate(1);
};

Contenders connect(World& world, const Settings& settings) {
  int gpus = 0;
  detail::check_cuda(cudaGetDeviceCount(&gpus), "counting GPUs");
  // Under mpirun, each rank may have been given a GPU of its own to see.
  if (settings.spawn > gpus) detail::pose_as_own_host(world.rank());

  const auto baseline = std::make_shared<Baseline>(world);
  const auto two_shots = [baseline](const PlainCall& call, std::size_t bytes) {
    for (int shot = 0; shot < 2; ++shot) {
      check_nccl(baseline->exchange(call.input, call.output, bytes, false,
                                    detail::cuda_stream(call.stream)),
                 "running the bare exchange");
    }
  };
  return {.transport = nccl_transport(baseline->comm()),
          .baseline_name = "NCCL",
          .baseline =
              [baseline](std::span<const PlainCall> calls) {
                for (const auto& call : calls)
                  check_nccl(baseline->run(call), "running the baseline");
              },
          .device = Device::cuda,
          .bare_exchange = two_shots};
}

}  // namespace

const Connect connect_nccl = connect;

}  // namespace qccl::perf
