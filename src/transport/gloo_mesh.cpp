#include "transport/gloo_mesh.hpp"

#include <algorithm>
#include <utility>

#include "transport/common.hpp"

namespace qccl::detail {

GlooMesh::GlooMesh(std::unique_ptr<GlooDriver> gloo, AbortFlag aborted)
    : gloo_(std::move(gloo)),
      rank_(gloo_->rank()),
      size_(gloo_->size()),
      liveness_(*gloo_),
      aborted_(std::move(aborted)) {}

void GlooMesh::check_open() const {
  if (*aborted_) fail_transport("the transport has been aborted");
}

template <class Step>
void GlooMesh::attempt(const Transfer& transfer, Step step, const char* cause) {
  check_open();
  try {
    step();
  } catch (const std::exception& error) {
    check_open();
    fail_transport(transfer.sends ? "a send to rank " : "a receive from rank ", transfer.peer,
                   " failed: ", cause != nullptr ? cause : error.what());
  }
}

GlooMesh::Transfer GlooMesh::start(bool sends, int peer, int tag, std::span<std::byte> memory) {
  Transfer transfer{{}, peer, sends};
  attempt(transfer, [&] { transfer.operation = gloo_->post(sends, peer, tag, memory); });
  return transfer;
}

bool GlooMesh::wait(Transfer& transfer, Clock::time_point deadline) {
  if (!transfer.done) {
    attempt(transfer, [&] { transfer.done = alarm_.wait(*transfer.operation, deadline); });
  }
  return transfer.done;
}

/// If the connection is gone, the transfer has either finished or never will. Only a wait that
/// nothing interrupts can tell which, and its timeout is then the failure.
void GlooMesh::check(Transfer& transfer) {
  if (transfer.done || connected(transfer.peer)) return;
  const auto settle = [&] {
    transfer.done = transfer.operation->wait(std::chrono::milliseconds(1));
  };
  attempt(transfer, settle, "the connection was lost");
}

void GlooMesh::abort() noexcept {
  // A second caller must wait too: it may be about to destroy a buffer with a receive posted.
  const std::lock_guard lock(closing_);
  if (std::exchange(closed_, true)) return;
  *aborted_ = true;
  alarm_.ring_forever();
  gloo_->close();
}

void GlooMesh::disconnect() {
  const std::lock_guard lock(closing_);
  if (!std::exchange(closed_, true) && !*aborted_) liveness_->bid_farewell(alarm_);
  alarm_.ring_forever();
  liveness_.reset();
  gloo_.reset();
}

class GlooTransport::Transfers final : public Flight {
 public:
  explicit Transfers(GlooTransport& transport) : transport_(transport), mesh_(transport.mesh_) {}

  ~Transfers() override {
    if (!std::ranges::all_of(transfers_, &GlooMesh::Transfer::done)) mesh_.abort();
  }

  /// Apart from the constructor, so that a batch which fails halfway is cleaned up.
  void start(const Batch& batch) {
    transfers_.reserve(batch.receives.size() + batch.sends.size());
    // A send moves only once the peer has heard of its receive.
    for (const bool sends : {false, true}) {
      for (const Message& each : sends ? batch.sends : batch.receives) {
        transfers_.push_back(mesh_.start(sends, transport_.peers_[each.peer],
                                         transport_.first_tag_ + each.channel,
                                         {each.data, each.bytes}));
      }
    }
  }

  bool wait(const Wait& how) override {
    mesh_.check_open();
    for (GlooMesh::Transfer& transfer : transfers_) {
      while (!mesh_.wait(transfer, how.deadline)) {
        mesh_.check_open();
        for (GlooMesh::Transfer& any : transfers_) mesh_.check(any);
        if (!transfer.done && Clock::now() >= how.deadline) return false;
      }
    }
    return true;
  }

  std::vector<int> pending() const override {
    // `wait` goes in order, so a later transfer may have finished unseen. Looking takes time.
    const auto enough = Clock::now() + Alarm::period;
    std::vector<int> silent;
    for (GlooMesh::Transfer& transfer : transfers_) {
      if (Clock::now() < enough) breaks([&] { mesh_.wait(transfer, {}); });
      if (!transfer.done) silent.push_back(transport_.position_of(transfer.peer));
    }
    return distinct(std::move(silent));
  }

 private:
  const GlooTransport& transport_;
  GlooMesh& mesh_;
  mutable std::vector<GlooMesh::Transfer> transfers_;
};

GlooTransport::GlooTransport(GlooMesh& mesh, std::vector<int> peers, int first_tag)
    : mesh_(mesh), peers_(std::move(peers)), first_tag_(first_tag) {}

/// Each message costs a handshake and two thread switches, so chunks are larger than usual.
TransportTraits GlooTransport::traits() const {
  return {.chunk_bytes = std::size_t{384} << 10, .needs_polling = false, .rendezvous = true};
}

std::unique_ptr<Flight> GlooTransport::post(const Batch& batch) {
  auto flight = std::make_unique<Transfers>(*this);
  flight->start(batch);
  return flight;
}

std::vector<int> GlooTransport::lost() {
  std::vector<int> gone;
  for (const int peer : mesh_.lost()) {
    if (const int position = position_of(peer); position < size()) gone.push_back(position);
  }
  return gone;
}

int GlooTransport::position_of(int peer) const {
  return static_cast<int>(std::ranges::find(peers_, peer) - peers_.begin());
}

}  // namespace qccl::detail
