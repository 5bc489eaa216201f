#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "codec/codec.hpp"
#include "qccl/tensor.hpp"
#include "tensor/strided.hpp"

namespace qccl::detail {

/// Views laid end to end and addressed by the byte, whatever their strides.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::span<const TensorView> views);

  /// Bytes on any device.
  explicit Buffer(std::span<std::byte> bytes) { append(bytes); }

  void reserve(std::size_t views) { segments_.reserve(views); }
  void append(const TensorView& view);
  /// Grows the buffer to `size` with bytes that read as zeros and ignore writes.
  void pad_to(std::size_t size);

  std::size_t size() const { return segments_.empty() ? 0 : segments_.back().end; }

  /// The address of a range that is contiguous, and null for any other.
  std::byte* find(std::size_t offset, std::size_t bytes) const;

  void read(Codec& codec, std::size_t offset, std::size_t bytes, std::byte* to, Launch) const;
  void write(Codec& codec, const std::byte* from, std::size_t offset, std::size_t bytes,
             Launch) const;

 private:
  enum class Kind : std::uint8_t { contiguous, strided, padding };

  struct Segment {
    std::size_t end;
    std::byte* data;
    std::uint32_t strided;  // An index into strided_.
    Kind kind;
  };

  const Segment* segment_at(std::size_t offset) const;
  std::size_t start_of(const Segment* segment) const;
  template <class Visit>
  void each_piece(std::size_t offset, std::size_t bytes, Visit visit) const;

  std::vector<Segment> segments_;
  std::vector<Strided> strided_;
};

}  // namespace qccl::detail
