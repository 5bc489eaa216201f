#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include "qccl/device.hpp"
#include "qccl/dtype.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"

namespace qccl::detail {

/// What a call's tensors are, and how quantized ones arrive.
enum class Form : std::uint8_t {
  plain,
  /// Bit for bit, in the caller's views.
  quantized,
  /// Bit for bit, in new tensors.
  allocated,
  dequantized,
  requantized,
};

/// A rank's account of a call, which starts its first message to each peer. It travels as bytes.
struct Descriptor {
  Collective collective{};
  Form form{};
  DType dtype{};
  DType output_dtype{};
  Op op{};
  Encoding encoding{};
  Device device{};
  /// 1 if the call has error feedback.
  std::uint8_t feedback = 0;
  /// 1 if the rank gave counts, so that `count` need not equal its peers'.
  std::uint8_t uneven = 0;
  /// 1 if the rank rejects its own arguments. Its note says why.
  std::uint8_t rejected = 0;
  std::uint16_t block = 0;
  std::int32_t root = 0;
  std::uint64_t count = 0;
  std::uint64_t chunk_bytes = 0;
  std::uint64_t staging_bytes = 0;
  /// The length of the note that follows.
  std::uint64_t note_bytes = 0;
  /// The count, or the hash of the layouts, that the recipient will get from this rank.
  std::uint64_t offer = 0;
  /// A hash of this rank's offers less one of its expectations. Only a receiver can see that a pair
  /// disagrees, but all ranks see that these do not sum to zero.
  std::uint64_t balance = 0;
};
static_assert(std::has_unique_object_representations_v<Descriptor> && sizeof(Descriptor) == 64);

/// A term of Descriptor::balance.
std::uint64_t hash_offer(int from, int to, std::uint64_t offer);

/// "ranks disagree on `field`: rank `a` has `of_a`, rank `b` has `of_b`".
std::string disagreement(std::string_view field, int a, std::string_view of_a, int b,
                         std::string_view of_b);

/// The first field on which the ranks named `a` and `b` disagree, as a message. Empty if none.
std::string compare(int a, const Descriptor& of_a, int b, const Descriptor& of_b);

}  // namespace qccl::detail
