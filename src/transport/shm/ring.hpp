#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "support/memory.hpp"
#include "transport/shm/system.hpp"

namespace qccl::detail::shm {

/// Announces a message. The bytes follow it in the ring, or else stay in the sender's segment.
struct Cell {
  int channel;
  std::uint32_t bytes;
  /// In the sender's segment: the message, and a word to set after its last use. 0 if it follows.
  std::uint64_t offset = 0, receipt = 0;

  std::size_t enclosed() const { return offset == 0 ? bytes : 0; }
};

/// One end of a queue of cells from one rank to another. The reader watches the cache line where
/// the next cell will be, so a short message reaches it in one hop.
class Ring {
 public:
  /// The most bytes that may follow a cell.
  static constexpr std::size_t max_enclosed(std::size_t capacity) { return capacity / 8; }

  /// A record that starts near the end runs on past it, so that none is in two pieces.
  static constexpr std::size_t footprint(std::size_t capacity) {
    return sizeof(Progress) + capacity + record_bytes(max_enclosed(capacity));
  }

  /// `memory` starts as zeros, `capacity` is a power of two, and `other` wakes the other end.
  Ring(std::byte* memory, std::size_t capacity, Bell& other)
      : progress_(*reinterpret_cast<Progress*>(memory)),
        records_(memory + sizeof(Progress)),
        capacity_(capacity),
        other_(other) {}

  std::size_t max_enclosed() const { return max_enclosed(capacity_); }

  /// Returns false if there is no room.
  bool push(const Cell& cell, const std::byte* data) {
    const std::uint64_t end = position_ + record_bytes(cell.enclosed());
    if (end - reported_ >= capacity_) reported_ = progress_.read;
    if (end - reported_ >= capacity_) return false;
    Record& record = record_at(position_);
    // The next record's flag may lie where an earlier message did.
    record_at(end).full.store(0, std::memory_order_relaxed);
    std::memcpy(record.enclosed(), data, cell.enclosed());
    record.cell = cell;
    record.full = 1;
    position_ = end;
    other_.ring();
    return true;
  }

  /// The oldest cell, or null.
  const Cell* front() const {
    const Record& record = record_at(position_);
    return record.full != 0 ? &record.cell : nullptr;
  }
  const std::byte* enclosed() const { return record_at(position_).enclosed(); }

  /// Drops the oldest cell, given a copy of it that has been checked.
  void pop(const Cell& cell) {
    position_ += record_bytes(cell.enclosed());
    // Reporting seldom is enough: a writer is only ever held up by more than this.
    if (position_ - reported_ < capacity_ / 4) return;
    progress_.read = reported_ = position_;
    other_.ring();
  }

 private:
  struct alignas(cache_line) Progress {
    std::atomic<std::uint64_t> read;
  };

  struct Record {
    std::atomic<std::uint64_t> full;
    Cell cell;

    std::byte* enclosed() { return reinterpret_cast<std::byte*>(this) + sizeof(Record); }
  };

  static constexpr std::size_t record_bytes(std::size_t enclosed) {
    return round_up(sizeof(Record) + enclosed, cache_line);
  }

  Record& record_at(std::uint64_t position) const {
    return *reinterpret_cast<Record*>(records_ + (position & (capacity_ - 1)));
  }

  Progress& progress_;
  std::byte* records_;
  std::size_t capacity_;
  Bell& other_;
  /// The bytes that this end has passed, and those that the reader is known to have.
  std::uint64_t position_ = 0, reported_ = 0;
};

}  // namespace qccl::detail::shm
