#include "engine/descriptor.hpp"

#include <algorithm>
#include <cstring>

#include "format/layout.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// The finalizer of SplitMix64: a bijection, so one wrong offer always upsets the balance.
std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

std::string_view describe(Form form) {
  switch (form) {
    case Form::plain:
      return "plain tensors";
    case Form::quantized:
      return "quantized tensors";
    case Form::allocated:
      return "quantized tensors in new outputs";
    case Form::dequantized:
      return "quantized tensors with float outputs";
    case Form::requantized:
      return "quantized tensors with requantized outputs";
  }
  return "unknown";
}

Format format_of(const Descriptor& call) {
  return {call.encoding, call.block * min_block, call.adaptive != 0};
}

std::string describe(Format format) { return to_string(format); }
std::string_view describe(Collective collective) { return to_string(collective); }
std::string_view describe(DType dtype) { return to_string(dtype); }
std::string_view describe(Op op) { return to_string(op); }
std::string_view describe(Device device) { return device == Device::cpu ? "cpu" : "cuda"; }
std::string_view describe(bool present) { return present ? "some" : "none"; }
std::string describe(std::integral auto number) { return std::to_string(number); }

/// The first field on which two ranks disagree, as a message.
std::string compare(const Statement& a, const Statement& b) {
  std::string message;
  const auto differ = [&](std::string_view field, auto x, auto y) {
    if (x != y) message = disagreement(field, a.name, describe(x), b.name, describe(y));
    return x != y;
  };
  const Descriptor &x = a.descriptor, &y = b.descriptor;
  // A rank that rejects its arguments may not have got as far as the later fields.
  if (differ("collective", x.collective, y.collective) || differ("root", x.root, y.root) ||
      differ("op", x.op, y.op) || x.rejected != 0 || y.rejected != 0) {
    return message;
  }
  const bool even = x.uneven == 0 && y.uneven == 0;
  // Given counts, ranks may dequantize codes of any dtypes.
  if (differ("dtype", x.form, y.form) ||
      ((even || x.form != Form::dequantized) && differ("dtype", x.dtype, y.dtype)) ||
      differ("output dtype", x.output_dtype, y.output_dtype) ||
      (even && differ("count", x.count, y.count)) || differ("format", format_of(x), format_of(y)) ||
      differ("error feedback", x.feedback != 0, y.feedback != 0) ||
      differ("device", x.device, y.device)) {
    return message;
  }
  return {};
}

}  // namespace

std::uint64_t hash_bytes(std::span<const std::byte> bytes) {
  std::uint64_t hash = bytes.size();
  for (std::size_t at = 0; at < bytes.size(); at += sizeof hash) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, std::min(sizeof word, bytes.size() - at));
    hash = mix(hash + word);
  }
  return hash;
}

std::uint64_t hash_offer(int from, int to, std::uint64_t offer) {
  return mix(mix(static_cast<std::uint64_t>(from) << 32 | static_cast<std::uint32_t>(to)) + offer);
}

std::string disagreement(std::string_view field, int a, std::string_view of_a, int b,
                         std::string_view of_b) {
  return concat("ranks disagree on ", field, ": rank ", a, " has ", of_a, ", rank ", b, " has ",
                of_b);
}

std::string judge(std::span<const Statement> statements, int reader) {
  const auto rejects = [](const Statement& s) {
    return (s.descriptor.rejected | s.descriptor.faults) != 0;
  };
  std::string verdict;
  for (std::size_t rank = 1; rank < statements.size() && verdict.empty(); ++rank) {
    verdict = compare(statements[0], statements[rank]);
  }
  auto rejecter = statements.begin() + reader;
  if (!rejects(*rejecter)) rejecter = std::find_if(statements.begin(), statements.end(), rejects);
  if (rejecter == statements.end()) return verdict;
  return concat(verdict, verdict.empty() ? "" : "; ", "on rank ", rejecter->name, ", ",
                rejecter->descriptor.rejected != 0
                    ? rejecter->note
                    : "a scale is not positive and finite, or a zero point is out of range");
}

bool balanced(std::span<const Statement> statements) {
  std::uint64_t sum = 0;
  for (const Statement& statement : statements) sum += statement.descriptor.balance;
  return sum == 0;
}

std::string unexpected_count(std::span<const Statement> statements, int reader,
                             std::span<const std::uint64_t> expected) {
  for (std::size_t rank = 0; rank < expected.size(); ++rank) {
    const Statement& sender = statements[rank];
    if (sender.descriptor.offer == expected[rank]) continue;
    return concat("ranks disagree on count: rank ", sender.name, " has ", sender.descriptor.offer,
                  " for rank ", statements[reader].name, ", which expects ", expected[rank]);
  }
  return {};
}

}  // namespace qccl::detail
