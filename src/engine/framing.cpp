#include "engine/framing.hpp"

#include <algorithm>
#include <bit>

#include "support/switches.hpp"

namespace qccl::detail {
namespace {

/// In bits a second. On a faster link, one core takes longer to code and decode than that saves.
constexpr double fastest_link = 12e9;
/// In seconds on the link. The codec's fixed costs would show in a shorter call.
constexpr double shortest_call = 250e-6;

double seconds_in(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

Framing conclude_framing(std::span<const Statement> statements) {
  const auto stance_of = [](const Statement& statement) { return +statement.descriptor.lossless; };
  const int keenest = stance_of(std::ranges::max(statements, {}, stance_of));
  if (keenest == Stance::never) return Framing::never;
  if (keenest == Stance::always) return Framing::always;

  // A rank that only sends is done once its bytes are in a socket's buffer, so it cannot judge.
  const Descriptor& call = statements[0].descriptor;
  const std::size_t behind_root = call.collective == Collective::reduce ? 0 : statements.size() - 1;
  const std::size_t judge = (static_cast<std::size_t>(call.root) + behind_root) % statements.size();
  const int stance = stance_of(statements[judge]);
  const bool against = stance != Stance::never
                           ? stance == Stance::against
                           : std::ranges::count(statements, Stance::against, stance_of) > 0;
  return against ? Framing::declined : Framing::advised;
}

bool may_pay(const Link& link, std::size_t sent, std::size_t staged, std::size_t limit) {
  if (!link.networked || link.speed > fastest_link || link.seconds(0, sent) < shortest_call) {
    return false;
  }
  // Frames take half of the window, and what is left must still cover a long link's delay. The
  // speed that was measured on such a link is too low.
  const double in_flight = 3 * link.hop * std::max(link.speed, 1e9) / 8;
  return !link.is_long() ||
         2 * std::min(static_cast<double>(staged), in_flight) <= static_cast<double>(limit);
}

FramingPolicy::FramingPolicy(std::optional<bool> setting)
    : setting_(setting ? setting : lossless_switch.chosen()) {}

bool FramingPolicy::compresses(const Link& link, std::size_t bytes, bool enclosed) const {
  // Beyond this hop, the staging memory of a send has no room for frames.
  constexpr double longest_hop = 5e-3;
  const double seconds = link.seconds(0, bytes);
  const bool pays = link.is_slow() && seconds >= shortest_call &&
                    (enclosed || (seconds >= 20 * link.hop && link.hop < longest_hop));
  return bytes >= least_framed_bytes && setting_.value_or(pays);
}

std::uint64_t FramingPolicy::kind_of(const Descriptor& call) {
  std::uint64_t kind = std::bit_width(std::max(call.count, call.longest));
  for (const int field : {static_cast<int>(call.collective), static_cast<int>(call.form),
                          static_cast<int>(call.dtype), static_cast<int>(call.encoding),
                          static_cast<int>(call.device)}) {
    kind = kind << 8 | static_cast<std::uint8_t>(field);
  }
  return kind;
}

std::uint8_t FramingPolicy::stance(std::uint64_t kind) const {
  if (setting_) return *setting_ ? Stance::always : Stance::never;
  const auto found = histories_.find(kind);
  return found == histories_.end() || found->second.favors_frames() ? Stance::in_favor
                                                                    : Stance::against;
}

bool FramingPolicy::History::favors_frames() const {
  if (verdict == Verdict::pays || framed == 0) return true;
  // The first call finds the caches cold, so the second repeats it.
  if (verdict == Verdict::open && plain == 0) return calls < 2;
  const bool quicker = verdict == Verdict::open && framed < 0.97 * plain;
  // The data and the link may change, so the loser gets another turn now and then. It gets the
  // first ones sooner if a disturbed call could be why it has lost.
  const bool doubtful = verdict == Verdict::open && framed < 1.25 * plain;
  const bool retries = calls % 64 == 0 || (doubtful && calls >= 8 && std::has_single_bit(calls));
  return quicker != retries;
}

void FramingPolicy::record(std::uint64_t kind, std::size_t bytes, Clock::duration time,
                           const FrameWork* work) {
  History& history = histories_[kind];
  ++history.calls;
  // Whatever else the machine does can only slow a call, so a quick one is believed at once.
  const double seen = seconds_in(time) / static_cast<double>(bytes);
  double& estimate = work != nullptr ? history.framed : history.plain;
  estimate = estimate == 0 ? seen : std::min(seen, 0.75 * estimate + 0.25 * seen);
  if (work == nullptr || work->plain_bytes == 0) return;

  const double saved =
      1 - static_cast<double>(work->framed_bytes) / static_cast<double>(work->plain_bytes);
  const double spent = seconds_in(work->time) / seconds_in(time);
  using enum History::Verdict;
  history.verdict = spent < std::max(saved / 2, 0.03) ? pays : saved < 0.02 ? futile : open;
}

}  // namespace qccl::detail
