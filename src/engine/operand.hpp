#pragma once

#include <cstddef>
#include <optional>

#include "codec/codec.hpp"
#include "engine/buffer.hpp"

namespace qccl::detail {

/// What a payload reads or writes, addressed by the byte: a Buffer as it lies, or its arranged
/// form, which is worked out a range at a time and exists nowhere as a whole.
class Operand {
 public:
  // NOLINTNEXTLINE(*-explicit-constructor): a buffer is the usual operand.
  Operand(const Buffer& buffer) : buffer_(&buffer) {}
  /// `how` lacks only its addresses and its range. `tensors` is its table, in host memory.
  Operand(const Buffer& list, const Rearrangement& how, const ArrangedTensor* tensors)
      : buffer_(&list), how_(how), tensors_(tensors) {}

  bool arranged() const { return how_.has_value(); }
  std::size_t size() const;

  /// The address of a range that is contiguous in memory, and null for any other.
  std::byte* find(std::size_t offset, std::size_t bytes) const {
    return arranged() ? nullptr : buffer_->find(offset, bytes);
  }

  /// An arranged operand may be read to null, which only observes it.
  void read(Codec& codec, std::size_t offset, std::size_t bytes, std::byte* to, Launch) const;
  void write(Codec& codec, const std::byte* from, std::size_t offset, std::size_t bytes,
             Launch) const;

 private:
  void rearrange(Codec& codec, Rearrangement job, bool reads, Launch launch) const;

  const Buffer* buffer_;
  std::optional<Rearrangement> how_;
  const ArrangedTensor* tensors_ = nullptr;
};

}  // namespace qccl::detail
