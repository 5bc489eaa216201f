#include "cuda/transport/nccl/transport.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "cuda/transport/gpu.hpp"
#include "cuda/transport/nccl/types.hpp"
#include "cuda/transport/nccl/watchdog.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

using namespace std::chrono_literals;

/// Work on a wire that a stream has yet to wait for.
class Enqueued final : public Flight {
 public:
  Enqueued(EventFence end, Stream stream) : end_(std::move(end)), stream_(stream) {}

  /// A call that fails must not hand its tensors back while NCCL's kernels may still use them.
  ~Enqueued() override {
    try {
      if (end_) end_->hold(stream_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): CUDA has failed for good.
    }
  }

  bool wait(const Wait& /*how*/) override {
    if (end_) std::exchange(end_, {})->hold(stream_);
    return true;
  }
  std::vector<int> pending() const override { return {}; }

 private:
  std::optional<EventFence> end_;
  Stream stream_;
};

class NcclTransport final : public Transport, CudaGpu, StreamOrdered {
 public:
  NcclTransport(int device, int rank, int size)
      : CudaGpu(device),
        rank_(rank),
        size_(size),
        failure_(std::make_shared<Failure>(rank)),
        wires_(device, *failure_),
        mailbox_(std::make_unique<Mailbox>(rank, size, wires_, failure_)),
        // This loads the codec's kernels, which could otherwise wait for a blocked one of NCCL's.
        pulses_(codec()->allocate(sizeof pulse_values)),
        watchdog_(std::in_place, device, wires_, *mailbox_, *failure_) {
    // The default stream would wait for the application's work, which may be waiting for a peer.
    const OwnedStream stream = make_stream();
    codec()->copy(reinterpret_cast<const std::byte*>(&pulse_values), pulses_.get(),
                  sizeof pulse_values, {stream.get()});
    codec()->synchronize(stream.get());
  }

  ~NcclTransport() override {
    watchdog_.reset();
    const bool closed = poll_until(Clock::now() + (mailbox_->captured() ? 500ms : 30s),
                                   [&] { return wires_.closed() && !mailbox_->captured(); });
    if (closed) return;
    // A graph or a stuck kernel may still use this memory, and freeing it would wait for them.
    static_cast<void>(mailbox_.release());
    static_cast<void>(new std::shared_ptr(pulses_));
  }

  /// NCCL connects two ranks at their first message, and blocks until both have posted it.
  void connect(std::span<const ncclUniqueId> ids) {
    std::array<std::byte, envelope_bytes> envelope{};
    try {
      wires_.connect(rank_, size_, ids);
      for (int wire = 0; size_ > 1 && wire < std::ssize(ids); ++wire) {
        std::vector<Message> messages;
        for (int peer = 0; peer < size_; ++peer) {
          if (peer != rank_) messages.push_back({peer, wire, envelope.data(), envelope.size()});
        }
        if (!post({messages, messages})->wait({Clock::now() + wires_.timeout.load()})) {
          throw TimeoutError("NCCL timed out waiting for a peer while connecting");
        }
      }
    } catch (...) {
      abort();
      throw;
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  TransportTraits traits() const override { return {.concurrent = false}; }
  Gpu* gpu() override { return this; }

  void abort() noexcept override {
    failure_->publish(Failure::Kind::thrown, "the transport has been aborted");
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    if (batch.device == Device::cpu) return issue([&] { return mailbox_->post(batch); });
    const int wire = wire_of(batch.sends.empty() ? batch.receives[0] : batch.sends[0]);
    return enqueue(wire, batch.stream, [&](ncclComm_t comm, cudaStream_t stream) {
      for (const Message& m : batch.receives) {
        check_nccl(ncclRecv(m.data, m.bytes, ncclUint8, m.peer, comm, stream), "receiving");
      }
      for (const Message& m : batch.sends) {
        check_nccl(ncclSend(m.data, m.bytes, ncclUint8, m.peer, comm, stream), "sending");
      }
    });
  }

 private:
  /// What a stream copies into a Pulse at the start of a call, and at its end.
  static constexpr std::array<Pulse, 2> pulse_values{{{1, 1}, {0, 0}}};

  class NcclLane final : public CudaLane {
   public:
    NcclLane(NcclTransport& owner, Transport& transport)
        : CudaLane(owner), owner_(owner), transport_(transport) {
      owner_.watchdog_->watch(pulse());
      owner_.lanes_.push_back(this);
    }

    ~NcclLane() override {
      drain();  // While the watchdog can still end the wait.
      owner_.watchdog_->forget(pulse());
      std::erase(owner_.lanes_, this);
    }

    bool begin(Collective collective, Stream stream) override {
      const bool capturing = CudaLane::begin(collective, stream);
      beat(0, stream);
      return capturing;
    }

    void end(Stream stream) override {
      beat(1, stream);
      CudaLane::end(stream);
    }

    std::unique_ptr<Flight> post(const Batch& batch) override { return transport_.post(batch); }

   private:
    Pulse& pulse() const { return *reinterpret_cast<Pulse*>(pulse_.get()); }

    void beat(std::size_t value, Stream stream) const {
      owner_.codec()->copy(owner_.pulses_.get() + value * sizeof(Pulse), pulse_.get(),
                           sizeof(Pulse), {stream});
    }

    NcclTransport& owner_;
    Transport& transport_;
    std::shared_ptr<std::byte> pulse_ = allocate_pinned(sizeof(Pulse));
  };

  static int wire_of(const Message& message) { return message.channel % channels_per_communicator; }

  /// Runs `step` on our GPU. If it fails because a peer has aborted, throws the peer's reason.
  template <class Step>
  std::unique_ptr<Flight> issue(Step step) {
    failure_->check();
    const DeviceScope scope(device());
    try {
      return step();
    } catch (const TransportError& error) {
      watchdog_->report(error.what());
      failure_->check();
      throw;
    }
  }

  /// Runs `work`, which uses the wire's stream, after what is on `stream` now.
  template <class Work>
  std::unique_ptr<Flight> fork(int wire, Stream stream, Work work) {
    cudaStream_t own = wires_.stream(wire);
    if (Capture(own) && !Capture(stream)) {
      throw TransportError("a call is on a stream outside the CUDA graph that is being captured");
    }
    fence(stream).hold(own);
    try {
      work();
    } catch (...) {
      const Enqueued launched(fence(own), stream);  // An error can follow the launch.
      throw;
    }
    return std::make_unique<Enqueued>(fence(own), stream);
  }

  std::unique_ptr<Flight> enqueue(int wire, Stream stream,
                                  const std::function<void(ncclComm_t, cudaStream_t)>& calls) {
    return issue([&] { return fork(wire, stream, [&] { wires_.run(wire, calls); }); });
  }

  std::unique_ptr<Flight> announce(const Announcement& announcement) override {
    return issue([&] {
      Mailbox::Slot& slot = mailbox_->prepare(announcement);
      return fork(wire_of(announcement.envelopes[0]), announcement.stream,
                  [&] { mailbox_->announce(slot); });
    });
  }

  std::unique_ptr<Flight> reduce(std::span<const NativeReduction> reductions, DType dtype, Op op,
                                 Stream callers) override {
    const ncclDataType_t type = nccl_type(dtype).value();
    return enqueue(0, callers, [&](ncclComm_t comm, cudaStream_t stream) {
      for (const auto& [from, to, count, root] : reductions) {
        check_nccl(root < 0 ? ncclAllReduce(from, to, count, type, nccl_op(op), comm, stream)
                            : ncclReduce(from, to, count, type, nccl_op(op), root, comm, stream),
                   "reducing");
      }
    });
  }

  void synchronize() override {
    for (int wire = 0; wire < channels_per_communicator; ++wire) {
      if (Capture(wires_.stream(wire))) reject("synchronize: a CUDA graph is being captured");
    }
    const IgnoreCaptures relaxed;
    poll_until(Clock::time_point::max(), [&] {
      failure_->check();
      return std::ranges::all_of(lanes_, &NcclLane::idle) && mailbox_->collect();
    });
    failure_->check();
  }

  void check() const override { failure_->check(); }

  const char* obstacle(Stream /*stream*/) override { return nullptr; }

  void check(const TensorView& view) const override {
    CudaGpu::check(view);
    if (view.device() == Device::cpu) reject("a tensor is on the CPU, and NCCL serves only GPUs");
  }

  // Each chunk costs the host some tens of microseconds, in which a fast link moves megabytes.
  std::size_t chunk_bytes() const override { return std::size_t{8} << 20; }
  void configure(const Config& config) override {
    wires_.timeout = config.timeout;
    failure_->handler = config.on_gpu_failure;
  }
  StreamOrdered* stream_ordered() override { return this; }

  std::unique_ptr<GpuLane> open_lane(Transport& transport, std::size_t /*staging_bytes*/) override {
    const DeviceScope scope(device());
    return std::make_unique<NcclLane>(*this, transport);
  }

  int rank_, size_;
  std::shared_ptr<Failure> failure_;
  Wires wires_;
  std::unique_ptr<Mailbox> mailbox_;
  /// `pulse_values` in GPU memory.
  std::shared_ptr<std::byte> pulses_;
  std::vector<NcclLane*> lanes_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(int device, int rank, int size,
                                               std::span<const ncclUniqueId> ids) {
  const DeviceScope scope(device);
  auto transport = std::make_unique<NcclTransport>(device, rank, size);
  transport->connect(ids);
  return transport;
}

}  // namespace qccl::detail
