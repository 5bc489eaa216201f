#include <algorithm>

#include "torch/link.hpp"

namespace qccl::pytorch {
namespace {

class LinkFlight final : public Flight {
 public:
  LinkFlight(Link& link, const std::vector<int>& peers) : link_(link), peers_(peers) {}

  ~LinkFlight() override {
    if (!std::ranges::all_of(transfers_, &Link::Transfer::done)) link_.abort();
  }

  void start(bool sends, std::span<const Message> messages, int first_tag) {
    for (const auto& [peer, channel, data, bytes] : messages) {
      transfers_.push_back(link_.start(sends, peers_[peer], first_tag + channel, {data, bytes}));
    }
  }

  bool wait(const Wait& how) override {
    for (Link::Transfer& transfer : transfers_) {
      while (!link_.wait(transfer, std::min(how.deadline, Clock::now() + Link::period))) {
        for (Link::Transfer& any : transfers_) link_.check(any);
        if (Clock::now() >= how.deadline) return false;
      }
    }
    return true;
  }

  std::vector<int> pending() const override {
    std::vector<int> silent;
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      // `wait` goes in order, so a later transfer may have finished unseen.
      const auto waiting = [&](Link::Transfer& transfer) {
        return transfer.peer == peers_[peer] && !link_.wait(transfer, {});
      };
      if (std::ranges::any_of(transfers_, waiting)) silent.push_back(peer);
    }
    return silent;
  }

 private:
  Link& link_;
  const std::vector<int>& peers_;
  mutable std::vector<Link::Transfer> transfers_;
};

class LinkTransport final : public Transport {
 public:
  /// A group makes a few communicators on a transport, and MPI's tags may end at 2^23.
  static constexpr int tags_a_band = 1 << 16;

  LinkTransport(Link& link, std::vector<int> peers, int band)
      : link_(link), peers_(std::move(peers)), first_tag_((band + 1) * tags_a_band) {}

  int rank() const override {
    return static_cast<int>(std::ranges::find(peers_, link_.rank()) - peers_.begin());
  }
  int size() const override { return static_cast<int>(peers_.size()); }
  TransportTraits traits() const override {
    // Each message costs a handshake and two thread switches, so chunks are larger than usual.
    return {.chunk_bytes = std::size_t{1} << 20, .cancellable = link_.cancellable()};
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    auto memory = Transport::allocate(bytes);
    if (link_.cancellable()) return memory;
    // After an abort MPI may still write to the memory, so then it is never freed.
    return {memory.get(), [memory, aborted = aborted_](std::byte*) {
              if (*aborted) new std::shared_ptr(memory);
            }};
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    auto flight = std::make_unique<LinkFlight>(link_, peers_);
    // A send moves only once the peer has heard of its receive.
    flight->start(false, batch.receives, first_tag_);
    flight->start(true, batch.sends, first_tag_);
    return flight;
  }

  void abort() noexcept override {
    *aborted_ = true;
    link_.abort();
  }

 private:
  Link& link_;
  std::vector<int> peers_;
  int first_tag_;
  std::shared_ptr<std::atomic<bool>> aborted_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace

std::unique_ptr<Transport> link_transport(Link& link, std::vector<int> peers, int band) {
  return std::make_unique<LinkTransport>(link, std::move(peers), band);
}

}  // namespace qccl::pytorch
