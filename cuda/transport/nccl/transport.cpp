#include "cuda/transport/nccl/transport.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "cuda/transport/nccl/clique.hpp"
#include "support/poll.hpp"
#include "transport/common.hpp"

namespace qccl::detail {
namespace {

// NCCL gives each channel to each peer 12 MiB, and on NVLink it would open 32 channels to each of 7
// peers. Between hosts it uses one or two a peer, whatever is allowed.
constexpr int transfer_channels = 8;
constexpr int voting_channels = 1;

class NcclTransport final : public Transport, CudaGpu, StreamOrdered {
 public:
  NcclTransport(int device, int rank, int size) : CudaGpu(device), session_(*this, rank, size) {}

  void open(std::span<const ncclUniqueId> ids) {
    try {
      std::vector<int> everyone(static_cast<std::size_t>(size()));
      std::iota(everyone.begin(), everyone.end(), 0);
      join(everyone, to_invitation(ids[0]));
      for (int wire = 0; wire + 1 < std::ssize(ids); ++wire) {
        transfers_.push_back(
            session_.wires.open(wire, ids[wire + 1], rank(), size(), transfer_channels));
      }
    } catch (...) {
      abort();
      throw;
    }
  }

  int rank() const override { return session_.rank; }
  int size() const override { return session_.size; }
  TransportTraits traits() const override { return {.concurrent = false}; }
  Gpu* gpu() override { return this; }

  void abort() noexcept override {
    session_.failure.publish(Failure::Kind::thrown, "the transport has been aborted");
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    if (batch.device == Device::cpu) fail_transport("the NCCL transport moves only GPU memory");
    const Message& any = batch.sends.empty() ? batch.receives[0] : batch.sends[0];
    const Circuit circuit = transfers_.at(any.channel % channels_per_communicator);
    return session_.enqueue(circuit, batch.stream, [&](ncclComm_t comm, cudaStream_t stream) {
      for (const Message& m : batch.receives) {
        check_nccl(ncclRecv(m.data, m.bytes, ncclUint8, m.peer, comm, stream), "receiving");
      }
      for (const Message& m : batch.sends) {
        check_nccl(ncclSend(m.data, m.bytes, ncclUint8, m.peer, comm, stream), "sending");
      }
    });
  }

 private:
  class NcclEndpoint final : public CudaEndpoint {
   public:
    NcclEndpoint(NcclTransport& owner, Transport& transport)
        : CudaEndpoint(owner), owner_(owner), transport_(transport) {
      owner_.session_.watchdog->watch(pulse());
      owner_.endpoints_.push_back(this);
    }

    ~NcclEndpoint() override {
      drain();  // While the watchdog can still end the wait.
      owner_.session_.watchdog->forget(pulse());
      std::erase(owner_.endpoints_, this);
    }

    bool begin(Collective collective, Stream stream) override {
      const bool capturing = CudaEndpoint::begin(collective, stream);
      beat(0, stream);
      return capturing;
    }

    void end(Stream stream) override {
      beat(1, stream);
      CudaEndpoint::end(stream);
    }

    std::unique_ptr<Flight> post(const Batch& batch) override { return transport_.post(batch); }

   private:
    Pulse& pulse() const { return *reinterpret_cast<Pulse*>(pulse_.get()); }

    void beat(std::size_t value, Stream stream) const {
      owner_.codec()->copy(owner_.session_.memory->pulses.get() + value * sizeof(Pulse),
                           pulse_.get(), sizeof(Pulse), {stream});
    }

    NcclTransport& owner_;
    Transport& transport_;
    std::shared_ptr<std::byte> pulse_ = allocate_pinned(sizeof(Pulse));
  };

  Ranks place_among(std::span<const int> addresses) const {
    return {static_cast<int>(std::ranges::find(addresses, rank()) - addresses.begin()),
            static_cast<int>(addresses.size())};
  }

  Clique* clique(int wire, std::span<const int> addresses) override {
    const std::pair key(wire, std::vector(addresses.begin(), addresses.end()));
    if (const auto found = cliques_.find(key); found != cliques_.end()) return &found->second;
    if (wire == 0) return nullptr;
    if (wire >= std::ssize(transfers_)) {
      reject("send and recv need an NCCL transport that was made with NcclConfig::sends");
    }
    const Ranks ranks = place_among(addresses);
    const int peer = addresses[1 - ranks.rank];
    return &cliques_.try_emplace(key, session_, transfers_[wire], ranks, peer).first->second;
  }

  std::string invite() override {
    ncclUniqueId id{};
    check_nccl(ncclGetUniqueId(&id), "opening its rendezvous");
    return to_invitation(id);
  }

  void join(std::span<const int> addresses, std::string_view invitation) override {
    const Ranks ranks = place_among(addresses);
    const Circuit votes = session_.attempt([&] {
      return session_.wires.open(voting_wire, id_of(invitation), ranks.rank, ranks.size,
                                 voting_channels);
    });
    cliques_.try_emplace({0, {addresses.begin(), addresses.end()}}, session_, votes, ranks);
  }

  void watch(std::unique_ptr<Neighbours> neighbours) override {
    session_.watchdog->watch(std::move(neighbours));
  }

  void synchronize() override {
    for (int wire = 0; wire < wire_count; ++wire) {
      if (Capture(session_.wires.stream(wire)))
        reject("synchronize: a CUDA graph is being captured");
    }
    const IgnoreCaptures relaxed;
    poll_until(Clock::time_point::max(), [&] {
      check();
      return std::ranges::all_of(endpoints_, &NcclEndpoint::idle) &&
             session_.memory->ballot_box.collect();
    });
    session_.watchdog->check_aborts();
    check();
  }

  void check() const override { session_.failure.check(); }

  const char* obstacle(Stream /*stream*/) override { return nullptr; }

  void check(const TensorView& view) const override {
    CudaGpu::check(view);
    if (view.device() == Device::cpu) reject("a tensor is on the CPU, and NCCL serves only GPUs");
  }

  // Each chunk costs the host some hundreds of microseconds, so only staging memory limits it.
  std::size_t chunk_bytes() const override { return std::size_t{1} << 30; }
  StreamOrdered* stream_ordered() override { return this; }

  void configure(const Config& config) override {
    session_.wires.timeout = config.timeout;
    session_.failure.handler = config.on_gpu_failure;
  }

  std::unique_ptr<GpuEndpoint> open_endpoint(Transport& transport,
                                             std::size_t /*staging_bytes*/) override {
    const DeviceScope scope(device());
    return std::make_unique<NcclEndpoint>(*this, transport);
  }

  NcclSession session_;
  /// By wire.
  std::vector<Circuit> transfers_;
  /// By wire and addresses. They last as long as the transport: NCCL frees a communicator only with
  /// its peers' help, and ranks drop their groups at different times.
  std::map<std::pair<int, std::vector<int>>, NcclClique> cliques_;
  std::vector<NcclEndpoint*> endpoints_;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(int device, int rank, int size, const NcclIds& ids,
                                               const NcclConfig& config) {
  const DeviceScope scope(device);
  auto transport = std::make_unique<NcclTransport>(device, rank, size);
  transport->open(std::span(ids).first(ids_used(config)));
  return transport;
}

}  // namespace qccl::detail
