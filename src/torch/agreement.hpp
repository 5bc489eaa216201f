#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "qccl/communicator.hpp"
#include "qccl/error.hpp"

// The core compares what it is given. This compares what only the backend knows of a call: how a
// list is divided, a dtype that the core has no name for, or all of a call that the core never
// sees.
namespace qccl::pytorch {

/// A rank's account of a call: fields and their values, or its reason for refusing the call.
class Signature {
 public:
  /// `call` must outlive it.
  explicit Signature(std::string_view call);
  static Signature refusing(std::string_view call, std::string reason);

  /// A field may be missing on some ranks only if an earlier one differs.
  void add(std::string_view field, std::string_view value);

  std::string_view call() const { return call_; }
  bool refuses() const { return refuses_; }
  /// A line for each field and each value, or the reason.
  const std::string& text() const { return text_; }
  std::uint64_t hash() const { return hash_; }

 private:
  std::string_view call_;
  std::string text_;
  std::uint64_t hash_ = 0;
  bool refuses_ = false;
};

/// When a rank compares a call with its peers'.
enum class Timing : std::uint8_t {
  before_the_call,
  /// The call is on the GPU already.
  beside_the_call,
  /// The core has refused the call, perhaps because a peer was comparing instead. Every rank must
  /// follow a refusal by the core with this, or with `agree` at another timing.
  after_a_refusal,
};

/// Thrown by every rank of a call.
class Disagreement : public ArgumentError {
 public:
  Disagreement(const std::string& message, bool harmless)
      : ArgumentError(message), harmless(harmless) {}

  /// No rank has begun the call, so the group is still in step.
  bool harmless;
};

/// Compares this rank's next calls with the other ranks', which may have fewer or more to compare.
/// Returns how many all ranks have agreed on: at least one, unless all come `after_a_refusal`.
/// Throws Disagreement if the first differs, or a rank refuses it. `host` carries host tensors.
///
/// After a refusal the ranks meet `aside`, since some may have later calls queued on `host`.
std::size_t agree(Communicator& host, Communicator& aside, std::span<const Signature> calls,
                  Timing timing);

}  // namespace qccl::pytorch
