#include "harness.hpp"

#include <algorithm>
#include <cstdint>

#include "codec/targets.hpp"
#include "format/layout.hpp"
#include "support/catch.hpp"
#include "support/text.hpp"

namespace qccl::test {
namespace {

constexpr std::size_t guard_size = 128;
constexpr std::byte guard{0xA5};

struct ChosenTarget {
  explicit ChosenTarget(std::int64_t target) { hwy::SetSupportedTargetsForTest(target); }
  ChosenTarget(const ChosenTarget&) = delete;
  ChosenTarget& operator=(const ChosenTarget&) = delete;
  ~ChosenTarget() { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace

void for_each_target(const std::function<void()>& body) {
  static const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (const std::int64_t target : targets) {
    INFO("instruction set " << hwy::TargetName(target));
    const ChosenTarget chosen(target);
    body();
  }
}

void for_each_format_and_dtype(const std::function<void(Format, DType)>& body) {
  for (const Format format : formats()) {
    for (const DType dtype : compressible) {
      INFO(to_string(format) << " on " << to_string(dtype));
      body(format, dtype);
    }
  }
}

Guarded::Guarded(std::span<const std::byte> contents, std::size_t offset)
    : memory_(contents.size() + 3 * guard_size, guard),
      start_(guard_size + (offset - reinterpret_cast<std::uintptr_t>(memory_.data())) % 64),
      size_(contents.size()) {
  std::ranges::copy(contents, data());
}

Bytes Guarded::contents() const {
  const std::span all(memory_);
  const auto intact = [](std::byte byte) { return byte == guard; };
  REQUIRE(std::ranges::all_of(all.first(start_), intact));
  REQUIRE(std::ranges::all_of(all.subspan(start_ + size_), intact));
  return {memory_.data() + start_, memory_.data() + start_ + size_};
}

std::string difference(std::span<const std::byte> actual, std::span<const std::byte> expected) {
  if (actual.size() != expected.size()) {
    return detail::concat(actual.size(), " bytes, not ", expected.size());
  }
  const auto [a, e] = std::ranges::mismatch(actual, expected);
  if (a == actual.end()) return "none";
  return detail::concat("byte ", a - actual.begin(), " is ", static_cast<int>(*a), ", not ",
                        static_cast<int>(*e));
}

Bytes random_bytes(std::size_t size, std::mt19937& random) {
  Bytes bytes(size);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  return bytes;
}

Floats uniform(std::size_t count, double size, std::mt19937& random) {
  std::uniform_real_distribution<double> unit(-1, 1);
  Floats values(count);
  std::ranges::generate(values, [&] { return static_cast<float>(unit(random) * size); });
  values[random() % count] = static_cast<float>(random() % 2 == 0 ? size : -size);
  return values;
}

Bytes encode(Format format, DType dtype, const Floats& values) {
  const Bytes tensor = oracle::to_tensor(dtype, values);
  Bytes encoded(detail::encoded_bytes(format, values.size()));
  const detail::Term term{tensor.data()};
  const detail::FusedStep step{values.size(), {&term, 1}, 1, encoded.data()};
  codec().fuse(format, dtype, {&step, 1}, {});
  return encoded;
}

Floats decode(Format format, DType dtype, const Bytes& encoded, std::size_t count) {
  Bytes tensor(bytes_of(dtype, count));
  const detail::Term term{encoded.data(), true};
  const detail::FusedStep step{.count = count, .terms = {&term, 1}, .stored = tensor.data()};
  codec().fuse(format, dtype, {&step, 1}, {});
  return oracle::from_tensor(dtype, tensor);
}

Floats two_shot(Format format, DType dtype, Op op, const std::vector<Floats>& ranks) {
  const std::size_t count = ranks[0].size();
  std::vector<Bytes> parts{oracle::to_tensor(dtype, ranks[0])};
  std::vector<detail::Term> terms{{parts[0].data()}};
  for (const Floats& values : std::span(ranks).subspan(1)) {
    terms.push_back({parts.emplace_back(encode(format, dtype, values)).data(), true});
  }
  Bytes result(detail::encoded_bytes(format, count));
  const float divisor = op == Op::avg ? static_cast<float>(ranks.size()) : 1;
  const detail::FusedStep step{count, terms, divisor, result.data()};
  codec().fuse(format, dtype, {&step, 1}, {});
  return decode(format, dtype, result, count);
}

}  // namespace qccl::test
