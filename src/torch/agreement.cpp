#include "torch/agreement.hpp"

#include <algorithm>
#include <sstream>
#include <vector>

#include "support/hash.hpp"
#include "support/messages.hpp"
#include "support/text.hpp"

namespace qccl::pytorch {
namespace {

constexpr Options uncounted{.counted = false};

/// What a rank tells all others in a round.
struct Claim {
  /// Of the signatures of its next `calls` calls.
  std::uint64_t hash = 0, calls = 0;
  /// These describe the first of them.
  std::uint32_t text_bytes = 0;
  Timing timing{};
  bool refuses = false;
  std::uint16_t unused = 0;
};

TensorView bytes_at(void* data, std::size_t bytes) {
  return {data, DType::byte, {static_cast<std::int64_t>(bytes)}};
}

/// No call of the user's begins by gathering raw bytes, so the core refuses to pair one with this.
std::vector<Claim> exchange(Communicator& host, std::span<const Signature> calls, Timing timing) {
  Claim mine{0, calls.size(), static_cast<std::uint32_t>(calls[0].text().size()), timing,
             calls[0].refuses()};
  for (const Signature& call : calls) mine.hash = detail::mix(mine.hash + call.hash());

  std::vector<Claim> claims(static_cast<std::size_t>(host.size()));
  host.all_gather(bytes_at(&mine, sizeof mine),
                  bytes_at(claims.data(), claims.size() * sizeof mine), uncounted);
  return claims;
}

std::string first_difference(const std::string& first, int rank, const std::string& other) {
  std::istringstream a(first), b(other);
  for (std::string field, x, y; getline(a, field) && getline(b, field);) {
    if (getline(a, x) && getline(b, y) && x != y) return detail::disagreement(field, 0, x, rank, y);
  }
  return "ranks disagree on the kind of their tensors";
}

/// What is wrong with a call of which the ranks have made these claims.
std::string explain(Communicator& host, const Signature& mine, const std::vector<Claim>& claims) {
  const auto text_of = [&](int rank) {
    std::string text = mine.text();
    text.resize(claims[rank].text_bytes);
    host.broadcast(bytes_at(text.data(), text.size()), rank, uncounted);
    return text;
  };
  const auto first_that = [&](auto holds) {
    return static_cast<int>(std::ranges::find_if(claims, holds) - claims.begin());
  };

  std::string message;
  if (const int refuser = first_that(&Claim::refuses); refuser < host.size()) {
    message = detail::concat("on rank ", refuser, ", ", text_of(refuser));
    if (mine.refuses()) message = detail::concat("on rank ", host.rank(), ", ", mine.text());
  } else {
    const int odd = first_that([&](const Claim& c) { return c.hash != claims[0].hash; });
    const std::string first = text_of(0);
    message = first_difference(first, odd, odd < host.size() ? text_of(odd) : first);
  }
  // A rank may end its process over this, so none goes on until all have the message.
  try {
    exchange(host, {&mine, 1}, Timing::before_the_call);
  } catch (const TransportError&) {
    // One has gone on, which takes nothing from the message.
  }
  return detail::concat(mine.call(), ": ", message);
}

}  // namespace

Signature::Signature(std::string_view call) : call_(call) { add("collective", call); }

Signature Signature::refusing(std::string_view call, std::string reason) {
  Signature signature(call);
  signature.text_ = std::move(reason);
  signature.refuses_ = true;
  return signature;
}

void Signature::add(std::string_view field, std::string_view value) {
  text_.append(field).append("\n").append(value).append("\n");
  hash_ = detail::mix(hash_ + detail::hash_bytes(std::as_bytes(std::span(value))));
}

std::size_t agree(Communicator& host, Communicator& aside, std::span<const Signature> calls,
                  Timing timing) {
  Communicator* comm = timing == Timing::after_a_refusal ? &aside : &host;
  for (;;) {
    std::vector<Claim> claims;
    try {
      claims = exchange(*comm, calls, timing);
    } catch (const ArgumentError&) {
      comm = &aside;  // The ranks that were in another call now come `after_a_refusal`.
      claims = exchange(aside, calls, timing);
    }
    const auto count = [&](Timing when) {
      return std::ranges::count(claims, when, &Claim::timing);
    };
    if (count(Timing::after_a_refusal) == host.size()) return 0;

    const auto agrees = [&](const Claim& claim) {
      return claim.hash == claims[0].hash && claim.calls == claims[0].calls && !claim.refuses;
    };
    if (count(Timing::after_a_refusal) == 0 && std::ranges::all_of(claims, agrees)) {
      return calls.size();
    }
    const auto [fewest, most] = std::ranges::minmax(claims, {}, &Claim::calls);
    if (most.calls == 1) {
      throw Disagreement(explain(*comm, calls[0], claims), count(Timing::beside_the_call) == 0);
    }
    // Compare the calls that all have made. If those differ, close in on the first that does.
    calls = calls.first(fewest.calls < most.calls ? fewest.calls : most.calls / 2);
  }
}

}  // namespace qccl::pytorch
