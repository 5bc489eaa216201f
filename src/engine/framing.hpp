#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "engine/framer.hpp"
#include "engine/link.hpp"
#include "protocol/descriptor.hpp"

// When messages go through the lossless stage.
//
// A receiver must know whether to expect frames, so each descriptor holds its rank's Stance, and
// all ranks draw one conclusion. A link's speed cannot tell whether frames save time where the link
// and the codec are about as fast: on loopback the link is the processor. So one rank of each call
// times that kind of call with and without them, and its stance decides.
namespace qccl::detail {

/// What the ranks have concluded for a call.
enum class Framing : std::uint8_t {
  /// No rank would compress.
  never,
  /// What crosses a network goes plain, or in frames if the call is large enough for its link.
  declined,
  advised,
  /// Every message goes in a frame.
  always,
};

/// What a rank says of a call. One whose setting is `never` sends frames that hold its bytes as
/// they are, should the others want frames.
struct Stance {
  static constexpr std::uint8_t never = 0, against = 1, in_favor = 2, always = 3;
};

Framing conclude_framing(std::span<const Statement> statements);

/// Whether frames may pay for a call in which a rank sends `sent` bytes. It takes `staged` bytes of
/// staging memory in all, of which `limit` can be under way. All ranks get the same answer.
bool may_pay(const Link& link, std::size_t sent, std::size_t staged, std::size_t limit);

/// One rank's setting, and its experience with one team's calls.
class FramingPolicy {
 public:
  /// Without a `setting`, it reads QCCL_LOSSLESS.
  explicit FramingPolicy(std::optional<bool> setting);

  bool compresses() const { return setting_.value_or(true); }
  /// Whether coding `bytes` pays so surely that it need not be timed. Unless they are `enclosed` in
  /// an envelope, they must pay for the hop of an agreement too.
  bool compresses(const Link& link, std::size_t bytes, bool enclosed) const;

  /// Calls with the same number are expected to take the same time for each byte.
  static std::uint64_t kind_of(const Descriptor& call);
  /// Never `against` unless calls of the kind have been recorded.
  std::uint8_t stance(std::uint64_t kind) const;
  /// `work` is null if the call had no frames.
  void record(std::uint64_t kind, std::size_t bytes, Clock::duration time, const FrameWork* work);

 private:
  struct History {
    std::size_t calls = 0;
    /// Seconds a byte, or 0 if not known.
    double plain = 0, framed = 0;
    /// What the latest framed call showed without any comparison.
    enum class Verdict : std::uint8_t { open, pays, futile } verdict = Verdict::open;

    bool favors_frames() const;
  };

  std::optional<bool> setting_;
  std::map<std::uint64_t, History> histories_;
};

}  // namespace qccl::detail
