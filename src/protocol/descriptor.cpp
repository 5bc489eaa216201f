#include "protocol/descriptor.hpp"

#include <algorithm>
#include <cstring>

#include "format/layout.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

std::string_view describe(Form form) {
  switch (form) {
    case Form::dense:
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

std::string describe(Device device) { return device == Device::cpu ? "cpu" : "cuda"; }
std::string describe(bool present) { return present ? "some" : "none"; }
std::string describe(std::integral auto number) { return std::to_string(number); }
std::string describe(auto named) { return std::string(to_string(named)); }

template <class T>
std::string describe_as(std::uint64_t value) {
  return std::string(describe(static_cast<T>(value)));
}

using Say = std::optional<std::uint64_t>;

Say always(auto value) { return static_cast<std::uint64_t>(value); }

/// A rank that rejects its arguments may not have got as far as most fields.
Say if_valid(const Descriptor& call, auto value) {
  return call.rejected == 0 ? always(value) : std::nullopt;
}

std::uint64_t format_of(const Descriptor& call) {
  return static_cast<std::uint64_t>(call.encoding) << 16 | call.block << 8 | call.adaptive;
}

std::string describe_format(std::uint64_t value) {
  return to_string(Format{static_cast<Encoding>(value >> 16),
                          static_cast<std::uint8_t>(value >> 8) * min_block, (value & 0xFF) != 0});
}

/// The first field on which two ranks disagree, as a message.
std::string compare(const Statement& a, const Statement& b) {
  if (std::memcmp(&a.descriptor, &b.descriptor, offsetof(Descriptor, offer)) == 0) return {};
  for (const Field& field : fields) {
    const Say x = field.of(a.descriptor), y = field.of(b.descriptor);
    if (x && y && *x != *y) {
      return disagreement(field.name, a.name, field.describe(*x), b.name, field.describe(*y));
    }
  }
  return {};
}

}  // namespace

constexpr std::array<Field, 11> fields{{
    {"collective", [](auto& d) { return always(d.collective); }, describe_as<Collective>},
    {"root", [](auto& d) { return always(static_cast<std::uint32_t>(d.root)); },
     describe_as<std::int32_t>},
    {"format", [](auto& d) { return if_valid(d, format_of(d)); }, describe_format},
    {"op", [](auto& d) { return always(d.op); }, describe_as<Op>},
    {"dtype", [](auto& d) { return if_valid(d, d.form); }, describe_as<Form>},
    // Given counts, ranks may dequantize codes of any dtypes.
    {"dtype",
     [](auto& d) {
       return d.uneven != 0 && d.form == Form::dequantized ? Say() : if_valid(d, d.dtype);
     },
     describe_as<DType>},
    {"output dtype", [](auto& d) { return if_valid(d, d.output_dtype); }, describe_as<DType>},
    {"count", [](auto& d) { return d.uneven != 0 ? Say() : if_valid(d, d.count); },
     describe_as<std::uint64_t>},
    {"error feedback", [](auto& d) { return if_valid(d, d.feedback); }, describe_as<bool>},
    {"device", [](auto& d) { return if_valid(d, d.device); }, describe_as<Device>},
    {"the equalizer's shapes, formats or earlier calls",
     [](auto& d) { return if_valid(d, d.equalizer); },
     [](std::uint64_t hash) { return hash == 0 ? "none" : concat("state ", hash); }},
}};

std::uint64_t hash_offer(int from, int to, std::uint64_t offer) {
  return mix(mix(static_cast<std::uint64_t>(from) << 32 | static_cast<std::uint32_t>(to)) + offer);
}

std::string with_rejection(std::string_view disagreement, int rank, std::string_view reason) {
  return concat(disagreement, disagreement.empty() ? "" : "; ", "on rank ", rank, ", ", reason);
}

std::string judge(std::span<const Statement> statements, int reader) {
  const auto rejects = [](const Statement& s) { return s.descriptor.rejected != 0; };
  std::string verdict;
  for (std::size_t rank = 1; rank < statements.size() && verdict.empty(); ++rank) {
    verdict = compare(statements[0], statements[rank]);
  }
  auto rejecter = statements.begin() + reader;
  if (!rejects(*rejecter)) rejecter = std::find_if(statements.begin(), statements.end(), rejects);
  if (rejecter == statements.end()) return verdict;
  return with_rejection(verdict, rejecter->name, rejecter->note);
}

bool balanced(std::span<const Statement> statements) {
  std::uint64_t sum = 0;
  for (const Statement& statement : statements) sum += statement.descriptor.balance;
  return sum == 0;
}

bool same_order(std::span<const Statement> statements) {
  return std::ranges::all_of(statements, [&](const Statement& statement) {
    return statement.descriptor.order == statements[0].descriptor.order;
  });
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
