#include "qccl/format.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "format/check.hpp"
#include "format/layout.hpp"
#include "format/table.hpp"
#include "support/text.hpp"

namespace qccl {
namespace {

using detail::reject;
using detail::row_of;

constexpr auto lossy_formats = [] {
  std::array<Format, detail::lossy_count> all;
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = {detail::lossy_encoding(i)};
  return all;
}();

std::string valid_names() {
  std::string names = to_string(exact);
  for (const Format format : lossy_formats) names += ", " + to_string(format);
  return names + " or " + to_string(automatic);
}

constexpr std::string_view valid_blocks = "32, 64, 128 or 256";

bool is_valid(int block) {
  return block >= detail::min_block && block <= detail::max_block &&
         std::has_single_bit(static_cast<unsigned>(block));
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

// Unlike std::tolower, this ignores the locale.
bool is_spelled(std::string_view text, std::string_view name) {
  return std::ranges::equal(text, name, {},
                            [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
}

Encoding parse_encoding(std::string_view name, std::string_view text) {
  if (is_spelled(name, "bfp16")) return Encoding::bf16;
  if (is_spelled(name, row_of(Encoding::exact).name)) return Encoding::exact;
  for (const Format format : lossy_formats) {
    if (is_spelled(name, row_of(format.encoding).name)) return format.encoding;
  }
  reject("unknown format \"", text, "\": expected ", valid_names(),
         ", with an optional block as in int4:64");
}

int parse_block(std::string_view digits, std::string_view text) {
  int block = 0;
  const char* const end = std::to_address(digits.end());
  if (std::from_chars(std::to_address(digits.begin()), end, block).ptr != end || !is_valid(block)) {
    reject("bad block in format \"", text, "\": expected ", valid_blocks);
  }
  return block;
}

}  // namespace

void detail::check(Format format) {
  if (!find_row(format.encoding)) {
    reject("the format's encoding is ", static_cast<int>(format.encoding), ": expected ",
           valid_names());
  }
  if (format.adaptive && format.encoding != automatic.encoding) {
    reject("only int8 can be adaptive, not ", to_string(Format{format.encoding}));
  }
  if (!is_valid(format.block)) {
    reject("the format's block is ", format.block, ": expected ", valid_blocks);
  }
}

std::span<const Format> formats() { return lossy_formats; }

Format parse_format(std::string_view text) {
  text = trim(text);
  const std::size_t colon = text.find(':');
  const std::string_view name = trim(text.substr(0, colon));
  Format format = is_spelled(name, "auto") ? automatic : Format{parse_encoding(name, text)};
  if (colon != std::string_view::npos) {
    format.block = parse_block(trim(text.substr(colon + 1)), text);
  }
  return format.encoding == Encoding::exact ? exact : format;
}

std::string to_string(Format format) {
  const auto row = detail::find_row(format.encoding);
  std::string name{row ? row->name : "unknown"};
  if (format.adaptive) name = "auto";
  const bool plain = format.block == Format{}.block || format.encoding == Encoding::exact;
  return plain ? name : name + ':' + std::to_string(format.block);
}

double error_bound(Format format) {
  detail::check(format);
  return row_of(format.encoding).error_bound;
}

std::size_t code_bits(Format format) {
  detail::check(format);
  return detail::code_bits(format.encoding);
}

}  // namespace qccl
