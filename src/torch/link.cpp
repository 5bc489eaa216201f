#include "torch/link.hpp"

#include <thread>

#include "engine/fabric.hpp"
#include "transport/common.hpp"

namespace qccl::pytorch {
namespace {

using namespace std::chrono_literals;

constexpr int sentinel_tag = 0;

/// Returns if the work has finished. Otherwise closes every connection, and throws.
void finish_or_close(c10d::Work& work) {
  while (!work.wait(1ms)) {
  }
}

}  // namespace

Link::Link(c10::intrusive_ptr<c10d::Backend> inner)
    : inner_(std::move(inner)),
      rank_(inner_->getRank()),
      size_(inner_->getSize()),
      polled_(inner_->getBackendName() == "mpi"),
      sentinels_(static_cast<std::size_t>(size_)) {
  if (polled_) return;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    Sentinel& sentinel = sentinels_[peer];
    try {
      sentinel.work = start(false, peer, sentinel_tag, {&sentinel.goodbye, 1}).work;
    } catch (const TransportError&) {
      sentinel.goodbye = std::byte{1};  // A peer may leave a group that it never uses.
    }
  }
}

Link::~Link() { disconnect(); }

std::vector<Link::Transfer> Link::say_goodbye() {
  static std::byte goodbye{1};
  const auto deadline = Clock::now() + period;
  std::vector<Transfer> sends;
  for (int peer = 0; peer < size_ && !polled_; ++peer) {
    try {
      if (peer == rank_ || !connected(peer)) continue;
      Transfer& send = sends.emplace_back(start(true, peer, sentinel_tag, {&goodbye, 1}));
      if (Clock::now() < deadline) wait(send, deadline);
    } catch (const TransportError&) {
      // It has gone too, or the link is aborted.
    }
  }
  return sends;
}

void Link::disconnect() {
  const std::vector<Transfer> goodbyes = say_goodbye();
  aborted_ = true;
  alarm_.ring_forever();
  const std::lock_guard lock(sentinels_mutex_);
  inner_.reset();
  for (Sentinel& sentinel : sentinels_) sentinel.work.reset();
}

template <class Step>
void Link::attempt(const Transfer& transfer, const char* cause, Step step) {
  try {
    if (!aborted_) return step();
  } catch (const std::exception& error) {
    if (!aborted_ && transfer.peer != any_peer) {
      detail::fail_transport(transfer.sends ? "a send to rank " : "a receive from rank ",
                             transfer.peer, " failed: ", cause != nullptr ? cause : error.what());
    }
  }
  detail::fail_transport("the group has been aborted");
}

Link::Transfer Link::start(bool sends, int peer, int tag, std::span<std::byte> memory) {
  return start(sends, peer, tag, at::from_blob(memory.data(), {std::ssize(memory)}, at::kByte));
}

Link::Transfer Link::start(bool sends, int peer, int tag, const at::Tensor& bytes) {
  Transfer transfer{{}, peer, sends};
  attempt(transfer, nullptr, [&] {
    std::vector tensors{bytes};
    transfer.work = sends              ? inner_->send(tensors, peer, tag)
                    : peer == any_peer ? inner_->recvAnysource(tensors, tag)
                                       : inner_->recv(tensors, peer, tag);
  });
  // MPI's work ends the process if it is destroyed unfinished, so it is kept until it is done.
  if (polled_) c10::raw::intrusive_ptr::incref(transfer.work.get());
  return transfer;
}

bool Link::wait(Transfer& transfer, Clock::time_point deadline) {
  if (transfer.done) return true;
  attempt(transfer, nullptr, [&] {
    if (!polled_) {
      transfer.done = alarm_.wait(*transfer.work, deadline);
      return;
    }
    while (!transfer.work->isCompleted()) {
      if (Clock::now() >= deadline) return;
      std::this_thread::sleep_for(20us);
    }
    c10::raw::intrusive_ptr::decref(transfer.work.get());
    transfer.done = transfer.work->wait();
  });
  return transfer.done;
}

Link::Presence Link::presence(int peer) {
  if (polled_) return Presence::here;  // MPI ends the job instead.
  const std::lock_guard lock(sentinels_mutex_);
  Sentinel& sentinel = sentinels_[peer];
  try {
    if (sentinel.work) {
      sentinel.work->abort();
      sentinel.work->wait(detail::Alarm::never);
    }
  } catch (const std::exception&) {
    sentinel.work.reset();
  }
  // An interrupted wait does not tell whether the receive has finished, but its memory does.
  if (std::atomic_ref(sentinel.goodbye).load() != std::byte{}) sentinel.work.reset();
  return sentinel.work                     ? Presence::here
         : sentinel.goodbye != std::byte{} ? Presence::left
                                           : Presence::lost;
}

std::vector<int> Link::lost() {
  std::vector<int> peers;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_ && presence(peer) == Presence::lost) peers.push_back(peer);
  }
  return peers;
}

void Link::check_peers() {
  const std::vector<int> peers = lost();
  if (!peers.empty()) detail::fail_transport(detail::name_ranks(peers), " died or aborted");
}

/// When a connection breaks, Gloo fails the transfers that have not begun but forgets the others.
void Link::check(Transfer& transfer) {
  if (transfer.done || connected(transfer.peer)) return;
  attempt(transfer, "the connection was lost", [&] { finish_or_close(*transfer.work); });
  transfer.done = true;
}

void Link::abort() noexcept {
  aborted_ = true;
  alarm_.ring_forever();
  const std::lock_guard lock(sentinels_mutex_);
  for (Sentinel& sentinel : sentinels_) {
    try {
      if (sentinel.work) finish_or_close(*std::exchange(sentinel.work, {}));
    } catch (const std::exception&) {
      // Either this has closed the connections, or this one was closed already.
    }
  }
}

}  // namespace qccl::pytorch
