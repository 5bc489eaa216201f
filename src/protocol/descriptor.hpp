#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include "qccl/device.hpp"
#include "qccl/dtype.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"
#include "support/hash.hpp"
#include "support/messages.hpp"

namespace qccl::detail {

/// What a call's tensors are, and how quantized ones arrive.
enum class Form : std::uint8_t {
  /// Tensors of values, as opposed to codes with their scales.
  dense,
  /// Bit for bit, in the caller's views.
  quantized,
  /// Bit for bit, in new tensors.
  allocated,
  dequantized,
  requantized,
};

/// A rank's account of a call, which starts its first message to each peer. It travels as bytes.
struct Descriptor {
  /// How many of the rank's next calls are ready to overlap this one.
  std::uint8_t followers = 0;
  /// A hash of the layout and the history of the call's Equalizer, or 0 if it has none.
  std::uint32_t equalizer : 24 = 0;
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
  std::uint8_t adaptive : 2 = 0;
  /// The rank's Stance on the lossless stage.
  std::uint8_t lossless : 2 = 0;
  /// 1 if the envelope's payload is its size, in 4 bytes, and then a frame.
  std::uint8_t framed : 4 = 0;
  /// In units of the smallest block.
  std::uint8_t block = 0;
  std::int32_t root = 0;
  /// The length of the note that follows.
  std::uint32_t note_bytes = 0;
  std::uint64_t count = 0;
  /// The count, or the hash of the layouts, that the recipient will get from this rank.
  std::uint64_t offer = 0;
  /// A hash of this rank's offers less one of its expectations. Only a receiver can see that a pair
  /// disagrees, but all ranks see that these do not sum to zero.
  std::uint64_t balance = 0;
  /// The elements of the longest range in the rank's plan.
  std::uint64_t longest = 0;
  /// The hash of the memory order of the rank's tensors, if it offers to send them in that order.
  /// If not, 0.
  std::uint64_t order = 0;
};
static_assert(std::has_unique_object_representations_v<Descriptor> && sizeof(Descriptor) == 64);

/// Something in a descriptor that all ranks must have alike.
struct Field {
  std::string_view name;
  /// Null if the rank has no say in it.
  std::optional<std::uint64_t> (*of)(const Descriptor&);
  std::string (*describe)(std::uint64_t);
};

/// In the order in which errors prefer to name them.
extern const std::array<Field, 11> fields;

/// A term of Descriptor::balance.
std::uint64_t hash_offer(int from, int to, std::uint64_t offer);

/// What one rank of a call has said.
struct Statement {
  /// The rank, as errors name it.
  int name;
  Descriptor descriptor;
  std::string_view note;
};

/// A verdict: what ranks disagree on, if anything, followed by why one rejects its arguments.
std::string with_rejection(std::string_view disagreement, int rank, std::string_view reason);

/// Why a call cannot go ahead: a field that two ranks disagree on, and the rejection of `reader` or
/// else of any rank. Empty if there is neither.
std::string judge(std::span<const Statement> statements, int reader);

/// Whether every offer was the one expected.
bool balanced(std::span<const Statement> statements);

/// Whether all ranks offer the same memory order.
bool same_order(std::span<const Statement> statements);

/// The first count that `reader` is offered and does not expect, as a message. Empty if none.
std::string unexpected_count(std::span<const Statement> statements, int reader,
                             std::span<const std::uint64_t> expected);

}  // namespace qccl::detail
