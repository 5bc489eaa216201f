#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>

// Cursors over bytes, which never leave their memory.
namespace qccl::detail::lossless {

using Byte = std::uint8_t;

/// Bytes that no encoder would have written. Whoever knows their source names it in a public error.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void expect(bool holds, const char* fault) {
  if (!holds) [[unlikely]] {
    throw Malformed(fault);
  }
}

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes)
      : start_(reinterpret_cast<const Byte*>(bytes.data())), size_(bytes.size()) {}

  std::size_t used() const { return used_; }
  std::size_t left() const { return size_ - used_; }

  /// Steps over `count` bytes, and returns their start. Throws Malformed.
  const Byte* take(std::size_t count) {
    expect(count <= left(), "it ends too soon");
    used_ += count;
    return start_ + (used_ - count);
  }

  template <class T = Byte>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value), sizeof value);
    return value;
  }

 private:
  const Byte* start_;
  std::size_t size_;
  std::size_t used_ = 0;
};

/// What does not fit is dropped, so an encoder checks `overflowed` once, at its end.
class Writer {
 public:
  Writer(Byte* start, std::size_t size) : start_(start), size_(size) {}
  explicit Writer(std::span<std::byte> room)
      : Writer(reinterpret_cast<Byte*>(room.data()), room.size()) {}

  std::size_t used() const { return used_; }
  bool overflowed() const { return used_ > size_; }
  void rewind(std::size_t used) { used_ = used; }

  /// Steps over `count` bytes, and returns their start, or null if they do not fit.
  Byte* take(std::size_t count) {
    used_ += count;
    return overflowed() ? nullptr : start_ + (used_ - count);
  }

  void write(const Byte* bytes, std::size_t count) {
    if (Byte* to = take(count); to != nullptr && count > 0) std::memcpy(to, bytes, count);
  }
  void write(Byte byte) { write(&byte, 1); }
  void write_value(const auto& value) {
    write(reinterpret_cast<const Byte*>(&value), sizeof value);
  }

 private:
  Byte* start_;
  std::size_t size_;
  std::size_t used_ = 0;
};

}  // namespace qccl::detail::lossless
