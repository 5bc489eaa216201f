#include <algorithm>

#include "torch/link.hpp"
#include "transport/common.hpp"

namespace qccl::pytorch {
namespace {

int position_in(const std::vector<int>& peers, int peer) {
  return static_cast<int>(std::ranges::find(peers, peer) - peers.begin());
}

class LinkFlight final : public Flight {
 public:
  LinkFlight(Link& link, const std::vector<int>& peers) : link_(link), peers_(peers) {}

  ~LinkFlight() override {
    if (!std::ranges::all_of(transfers_, &Link::Transfer::done)) link_.abort();
  }

  void start(bool sends, std::span<const Message> messages, int first_tag) {
    for (const Message& each : messages) {
      transfers_.push_back(
          link_.start(sends, peers_[each.peer], first_tag + each.channel, {each.data, each.bytes}));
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
    // `wait` goes in order, so a later transfer may have finished unseen. Looking takes time.
    const auto enough = Clock::now() + Link::period;
    std::vector<int> silent;
    for (Link::Transfer& transfer : transfers_) {
      try {
        if (transfer.done || (Clock::now() < enough && link_.wait(transfer, {}))) continue;
      } catch (const TransportError&) {
        // Then it has not finished.
      }
      silent.push_back(position_in(peers_, transfer.peer));
    }
    return detail::distinct(std::move(silent));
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

  int rank() const override { return position_in(peers_, link_.rank()); }
  int size() const override { return static_cast<int>(peers_.size()); }
  TransportTraits traits() const override {
    return {.chunk_bytes = detail::gloo_chunk_bytes,
            .cancellable = link_.cancellable(),
            .needs_polling = link_.polled()};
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

  std::vector<int> lost() override {
    std::vector<int> gone;
    for (const int peer : link_.lost()) {
      if (const int position = position_in(peers_, peer); position < size())
        gone.push_back(position);
    }
    return gone;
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
