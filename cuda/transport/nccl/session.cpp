#include "cuda/transport/nccl/session.hpp"

#include <array>
#include <utility>

#include "support/poll.hpp"
#include "transport/stream_ordered.hpp"

namespace qccl::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::array<Pulse, 2> pulse_values{{{1, 1}, {0, 0}}};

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

}  // namespace

NcclSession::NcclSession(CudaGpu& gpu, int rank, int size)
    : gpu(gpu),
      rank(rank),
      size(size),
      failure(rank),
      wires(gpu.device(), failure),
      // This loads the codec's kernels, which could otherwise wait for a blocked one of NCCL's.
      memory(new Memory{BallotBox(failure), allocate_pinned(envelope_bytes * wire_count * size),
                        gpu.codec()->allocate(sizeof pulse_values)}),
      watchdog(std::in_place, gpu.device(), wires, memory->ballot_box, failure) {
  // The default stream would wait for the application's work, which may be waiting for a peer.
  gpu.codec()->copy(reinterpret_cast<const std::byte*>(&pulse_values), memory->pulses.get(),
                    sizeof pulse_values, {wires.stream(0)});
  gpu.codec()->synchronize(wires.stream(0));
}

NcclSession::~NcclSession() {
  watchdog.reset();
  const BallotBox& ballot_box = memory->ballot_box;
  const bool closed = poll_until(Clock::now() + (ballot_box.captured() ? 500ms : 30s),
                                 [&] { return wires.closed() && !ballot_box.captured(); });
  // A graph or a stuck kernel may still use the memory, and freeing it would wait for them.
  if (!closed) static_cast<void>(memory.release());
}

std::unique_ptr<Flight> NcclSession::fork(int wire, Stream stream,
                                          const std::function<void()>& work) {
  return attempt([&]() -> std::unique_ptr<Flight> {
    cudaStream_t own = wires.stream(wire);
    if (Capture(own) && !Capture(stream)) {
      throw TransportError("a call is on a stream outside the CUDA graph that is being captured");
    }
    gpu.fence(stream).hold(own);
    try {
      work();
    } catch (...) {
      const Enqueued launched(gpu.fence(own), stream);  // An error can follow the launch.
      throw;
    }
    return std::make_unique<Enqueued>(gpu.fence(own), stream);
  });
}

std::unique_ptr<Flight> NcclSession::enqueue(Circuit circuit, Stream stream,
                                             const Wires::Calls& calls) {
  return fork(circuit.wire, stream, [&] { wires.run(circuit, calls); });
}

}  // namespace qccl::detail
