#include "transport/shm/transport.hpp"

#include <algorithm>
#include <optional>
#include <thread>

#include "transport/common.hpp"
#include "transport/shm/remote.hpp"

namespace qccl::detail::shm {
namespace {

using namespace std::chrono_literals;

/// A waiter spins for about as long as a peer with a core of its own takes to answer. It then
/// yields, which is as quick on an idle core and lets a peer run on a shared one, and then sleeps.
constexpr auto spin_time = 1us, yield_time = 1000us;
/// The longest wait on shared memory or on the network while the other needs polling.
constexpr auto turn = 100us;

constexpr std::size_t chunk_bytes = std::size_t{64} << 10;

class ShmFlight final : public Flight {
 public:
  ShmFlight(Host& host, Transport& inner, Remote& remote, const Batch& batch)
      : host_(host),
        inner_(inner),
        remote_(remote),
        storage_(batch.receives.size() + batch.sends.size()),
        lending_(batch.lends) {}

  ~ShmFlight() override {
    // A receive can simply be forgotten, but a peer may yet read the memory of a send.
    if (!std::ranges::all_of(operations_.subspan(receives_.size()), &Operation::done)) {
      host_.leave(Status::State::aborted);
    }
    for (Operation& operation : operations_) operation.peer->finish(operation);
  }

  void start(const Batch& batch) {
    std::vector<Message> far_receives, far_sends;
    const auto sort = [&](Message message, bool sends) {
      Peer* peer = host_.find(message.peer);
      message.borrow &= peer != nullptr && lending_;
      if (peer == nullptr) return (sends ? far_sends : far_receives).push_back(message);
      operations_ = {storage_.data(), operations_.size() + 1};
      Operation& operation = operations_.back();
      operation.peer = peer;
      operation.message = message;
      operation.sends = sends;
    };
    for (const Message& message : batch.receives) {
      storage_[operations_.size()].number = operations_.size() + far_receives.size();
      sort(message, false);
    }
    receives_ = operations_;
    for (const Message& message : batch.sends) sort(message, true);

    // Sends go first, since peers are waiting for them and a receive may have bytes to copy.
    for (Operation& send : operations_.subspan(receives_.size())) send.peer->start(send);
    if (!far_sends.empty() || !far_receives.empty()) {
      far_.emplace(remote_, inner_.post({far_sends, far_receives, batch.device, batch.stream}));
    }
    for (Operation& receive : receives_) receive.peer->start(receive);
  }

  bool wait(const Wait& how) override {
    host_.check_open();
    if (ready()) return true;
    const Clock::time_point start = Clock::now();
    for (Clock::time_point now = start; !ready(); now = Clock::now()) {
      if (now < std::min(how.deadline, start + spin_time)) {
        relax();
        continue;
      }
      host_.check_open();
      const bool polling = remote_.advance();
      host_.check_peers(awaited(), now);
      if (now >= how.deadline) return ready();
      const auto within = [&](bool busy) {
        return std::min<Clock::duration>(how.deadline - now, busy ? turn : Host::probe_period);
      };
      if (near_done() && far_) {
        far_->wait({now + within(host_.advance()), how.background});
      } else if (!how.background && now < start + yield_time) {
        std::this_thread::yield();
      } else {
        Clock::duration time = within(polling);
        if (!how.on_worker && inner_.progress())
          time = std::min<Clock::duration>(time, progress_period);
        host_.status().bell.sleep_unless([&] { return has_news(); }, time);
      }
    }
    return true;
  }

  std::vector<int> pending() const override {
    std::vector<int> peers = far_ ? far_->pending() : std::vector<int>();
    for (const Operation& operation : awaited()) {
      if (!operation.done()) peers.push_back(operation.message.peer);
    }
    return distinct(std::move(peers));
  }

  std::byte* borrowed(std::size_t receive) override {
    const auto found = std::ranges::lower_bound(receives_, receive, {}, &Operation::number);
    return found != receives_.end() && found->number == receive ? found->borrowed : nullptr;
  }

  void give_back() override {
    lending_ = false;
    for (Operation& receive : receives_) receive.peer->give_back(receive);
  }

 private:
  std::span<const Operation> awaited() const { return lending_ ? receives_ : operations_; }
  bool near_done() const { return std::ranges::all_of(awaited(), &Operation::done); }

  bool ready() const {
    host_.advance();
    return near_done() && (!far_ || far_->done());
  }

  bool has_news() const {
    host_.advance();
    return near_done() || host_.aborted() || std::ranges::any_of(awaited(), &Operation::stranded);
  }

  Host& host_;
  Transport& inner_;
  Remote& remote_;
  std::vector<Operation> storage_;
  /// Those with ranks of this host, receives first.
  std::span<Operation> operations_, receives_;
  std::optional<Remote::Part> far_;
  bool lending_;
};

class ShmTransport final : public Transport {
 public:
  ShmTransport(std::unique_ptr<Transport> inner, std::unique_ptr<Host> host)
      : host_(std::move(host)),
        inner_(std::move(inner)),
        inner_traits_(inner_->traits()),
        rank_(inner_->rank()),
        size_(inner_->size()),
        gpu_(inner_->gpu()),
        remote_(inner_traits_.needs_polling) {}

  ~ShmTransport() override {
    if (host_->aborted() && !one_host() && !inner_traits_.cancellable) {
      host_->heap().segment().leak();
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Gpu* gpu() override { return gpu_; }

  TransportTraits traits() const override {
    return {.chunk_bytes = one_host() ? chunk_bytes : inner_traits_.chunk_bytes,
            .concurrent = inner_traits_.concurrent || !needs_inner(),
            .cancellable = false,
            .lends = true,
            .channels = inner_traits_.channels,
            .rendezvous = inner_traits_.rendezvous};
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    return host_->heap().allocate(bytes);
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    host_->check_open();
    if (batch.device != Device::cpu) return inner_->post(batch);
    auto flight = std::make_unique<ShmFlight>(*host_, *inner_, remote_, batch);
    flight->start(batch);
    return flight;
  }

  void abort() noexcept override {
    host_->leave(Status::State::aborted);
    // Otherwise this may be a thread that the inner transport does not allow.
    if (inner_traits_.concurrent || needs_inner()) inner_->abort();
  }

  bool progress() override { return inner_->progress(); }

  std::vector<int> lost() override {
    std::vector<int> ranks = host_->lost();
    return ranks.empty() && needs_inner() ? inner_->lost() : ranks;
  }

 private:
  bool one_host() const { return host_->size() == size_; }
  bool needs_inner() const { return !one_host() || gpu_ != nullptr; }

  /// Outlives the inner transport, whose messages point into it.
  std::unique_ptr<Host> host_;
  std::unique_ptr<Transport> inner_;
  TransportTraits inner_traits_;
  int rank_, size_;
  Gpu* gpu_;
  Remote remote_;
};

}  // namespace

std::unique_ptr<Transport> wrap(std::unique_ptr<Transport> inner, std::unique_ptr<Host> host) {
  return std::make_unique<ShmTransport>(std::move(inner), std::move(host));
}

}  // namespace qccl::detail::shm
