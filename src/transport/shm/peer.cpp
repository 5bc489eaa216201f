#include "transport/shm/peer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "transport/common.hpp"

namespace qccl::detail::shm {

Peer::Peer(int rank, const File& memory, File process, std::size_t index, Heap& own,
           std::size_t own_index)
    : rank_(rank),
      segment_(memory, own.segment().layout()),
      process_(std::move(process)),
      own_(own),
      out_(segment_.ring(own_index), segment_.layout().ring_capacity, status().bell),
      in_(own.segment().ring(index), segment_.layout().ring_capacity, status().bell) {}

void Peer::start(Operation& operation) {
  const std::lock_guard lock(mutex_);
  if (operation.sends) {
    prepare(operation);
    sends_.push_back(&operation);
  } else if (const auto early = early_.lower_bound(operation.message.channel);
             early != early_.end() && early->first == operation.message.channel) {
    deliver(early->second.cell, early->second.enclosed.data(), operation);
    early_.erase(early);
  } else {
    receives_.push_back(&operation);
  }
  move_messages();
}

void Peer::advance() {
  const std::lock_guard lock(mutex_);
  move_messages();
}

void Peer::give_back(Operation& operation) const {
  if (operation.sends || !operation.passed || operation.receipt == nullptr) return;
  *std::exchange(operation.receipt, nullptr) = 1;
  status().bell.ring();
}

void Peer::finish(Operation& operation) {
  if (operation.passed && operation.receipt == nullptr) return;
  const std::lock_guard lock(mutex_);
  std::erase(operation.sends ? sends_ : receives_, &operation);
  if (operation.sends && operation.done()) spare_receipts_.push_back(operation.receipt);
  give_back(operation);
}

void Peer::prepare(Operation& send) {
  const Message& message = send.message;
  send.cell = {message.channel, static_cast<std::uint32_t>(message.bytes)};
  if (message.bytes <= out_.max_enclosed()) return;

  const Segment& segment = own_.segment();
  Receipt* receipt = take_receipt();
  send.cell.receipt = segment.offset_of(receipt);
  send.cell.offset = segment.offset_of(message.data);
  if (segment.in_heap(send.cell.offset, message.bytes)) {
    send.receipt = receipt;
    return;
  }
  send.cell.offset = segment.offset_of(copy_in(message, receipt));
}

std::byte* Peer::copy_in(const Message& message, Receipt* receipt) {
  // Fresh pages cost more than the copy, so one that has been read serves again if it can.
  Copy copy{nullptr, message.bytes, receipt};
  std::erase_if(copies_, [&](const Copy& old) {
    if (*old.receipt == 0) return false;
    spare_receipts_.push_back(old.receipt);
    if (old.capacity >= message.bytes) copy = {old.memory, old.capacity, receipt};
    return true;
  });
  if (!copy.memory) copy.memory = own_.allocate(message.bytes);
  std::memcpy(copy.memory.get(), message.data, message.bytes);
  return copies_.emplace_back(std::move(copy)).memory.get();
}

Receipt* Peer::take_receipt() {
  if (spare_receipts_.empty()) {
    constexpr std::size_t count = 64;
    std::byte* page = receipt_pages_.emplace_back(own_.allocate(count * cache_line)).get();
    for (std::size_t i = 0; i < count; ++i) {
      spare_receipts_.push_back(reinterpret_cast<Receipt*>(page + i * cache_line));
    }
  }
  Receipt* receipt = spare_receipts_.back();
  spare_receipts_.pop_back();
  receipt->store(0, std::memory_order_relaxed);
  return receipt;
}

void Peer::check(const Cell& cell) const {
  const bool sound = cell.offset == 0 ? cell.bytes <= in_.max_enclosed()
                                      : segment_.in_heap(cell.offset, cell.bytes) &&
                                            segment_.in_heap(cell.receipt, sizeof(Receipt)) &&
                                            cell.receipt % alignof(Receipt) == 0;
  if (!sound) fail_transport("rank ", rank_, " sent a malformed message");
}

void Peer::deliver(const Cell& cell, const std::byte* enclosed, Operation& receive) {
  const Message& message = receive.message;
  if (cell.bytes > message.bytes) {
    fail_transport("a message from rank ", rank_, " is longer than its receive");
  }
  if (cell.offset == 0) {
    std::memcpy(message.data, enclosed, cell.bytes);
  } else if (auto* receipt = reinterpret_cast<Receipt*>(segment_.at(cell.receipt, sizeof(Receipt)));
             message.borrow && segment_.in_heap(cell.offset, message.bytes)) {
    receive.borrowed = segment_.at(cell.offset, message.bytes);
    receive.receipt = receipt;
  } else {
    std::memcpy(message.data, segment_.at(cell.offset, cell.bytes), cell.bytes);
    *receipt = 1;
    status().bell.ring();
  }
  receive.passed.store(true, std::memory_order_release);
}

void Peer::move_messages() {
  auto unsent = sends_.begin();
  for (; unsent != sends_.end() && out_.push((*unsent)->cell, (*unsent)->message.data); ++unsent) {
    (*unsent)->passed.store(true, std::memory_order_release);
  }
  sends_.erase(sends_.begin(), unsent);

  // A cell that nothing waits behind stays in the ring, which saves setting it aside.
  while (!receives_.empty() && in_.front() != nullptr) {
    const Cell cell = *in_.front();
    check(cell);
    const auto receive = std::ranges::find(
        receives_, cell.channel, [](const Operation* each) { return each->message.channel; });
    if (receive == receives_.end()) {
      early_.emplace(cell.channel, Early{cell, {in_.enclosed(), in_.enclosed() + cell.enclosed()}});
    } else {
      deliver(cell, in_.enclosed(), **receive);
      receives_.erase(receive);
    }
    in_.pop(cell);
  }
  busy_.store(!sends_.empty() || !receives_.empty(), std::memory_order_release);
}

}  // namespace qccl::detail::shm
