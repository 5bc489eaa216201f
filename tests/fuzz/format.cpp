// The names of formats.

#include "qccl/format.hpp"

#include <cctype>

#include "target.hpp"

namespace qccl::fuzz {

std::vector<std::string> seeds() {
  std::vector<std::string> texts{"exact", "auto:64", "bfp16", "BF16", " int8\n", "qint8 : 256"};
  for (const Format format : formats()) texts.push_back(to_string(Format{format.encoding, 32}));
  return texts;
}

bool check(std::string_view input) {
  std::string restyled = "\t";
  for (const unsigned char c : input) restyled += static_cast<char>(std::toupper(c));
  restyled += " \r\n";
  Format format;
  Format same;
  const bool valid = accepts([&] { format = parse_format(input); });
  require(accepts([&] { same = parse_format(restyled); }) == valid && same == format,
          "letter case and surrounding space change nothing");
  if (!valid) return false;
  const int block = format.block;
  require(block == 32 || block == 64 || block == 128 || block == 256, "the block is a valid one");
  require(parse_format(to_string(format)) == format, "a format's name reads back");
  return true;
}

}  // namespace qccl::fuzz
