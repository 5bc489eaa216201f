// The formats' names and sizes.

#include <algorithm>

#include "format/check.hpp"
#include "format/layout.hpp"
#include "harness.hpp"
#include "qccl/error.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

TEST_CASE("The formats are listed by number, and no number ever changes", "[format]") {
  const std::vector released{bf16, fp16, int8, qint8, fp8, int6, int4};
  CHECK(std::ranges::equal(formats().first(released.size()), released));
  for (std::size_t i = 0; i < formats().size(); ++i) {
    CHECK(formats()[i] == Format{static_cast<Encoding>(i + 1)});
  }
}

TEST_CASE("A format's text reads back", "[format]") {
  for (const Format format : formats()) {
    for (const int block : blocks) {
      CHECK(parse_format(to_string(Format{format.encoding, block})) ==
            Format{format.encoding, block});
    }
  }
  CHECK(to_string(qint8) == "qint8");
  CHECK(to_string(Format{Encoding::int4, 64}) == "int4:64");
}

TEST_CASE("A format may be typed loosely", "[format]") {
  CHECK(parse_format("INT8") == int8);
  CHECK(parse_format(" Int4 : 64\r\n") == Format{Encoding::int4, 64});
  CHECK(parse_format("BFP16") == bf16);
  CHECK(parse_format("fp8:128") == fp8);
  CHECK(parse_format("exact:64") == exact);
  CHECK(parse_format("Auto") == automatic);
  CHECK(to_string(parse_format("auto:64")) == "auto:64");
}

TEST_CASE("A bad format is refused with the valid choices", "[format]") {
  std::string names = "exact";
  for (const Format format : formats()) names += ", " + to_string(format);
  for (const char* text : {"", " ", "int7", "int 8", ":64", "int8,int4", "int88"}) {
    CHECK_THROWS_WITH(parse_format(text), ContainsSubstring(names + " or auto"));
  }
  for (const char* text : {"int8:", "int8:0", "int8:16", "int8:96", "int8:512", "int8:-64",
                           "int8:64x", "int8:64:64", "int8:4294967360", "exact:7"}) {
    CHECK_THROWS_WITH(parse_format(text), ContainsSubstring("32, 64, 128 or 256"));
    CHECK_THROWS_WITH(parse_format(text), ContainsSubstring(text));
  }
  CHECK_THROWS_AS(detail::check(Format{Encoding::int8, 100}), ArgumentError);
  const Format unknown{static_cast<Encoding>(formats().size() + 1)};
  CHECK_THROWS_AS(error_bound(unknown), ArgumentError);
  CHECK_THROWS_AS(code_bits(unknown), ArgumentError);
}

TEST_CASE("Each format keeps its budget of bits", "[format]") {
  const auto bits = [](Format format, std::size_t count) {
    return 8.0 * static_cast<double>(detail::encoded_bytes(format, count)) /
           static_cast<double>(count);
  };
  for (const std::size_t count : {std::size_t{128}, std::size_t{1} << 40}) {
    CHECK(bits(bf16, count) == 16);
    CHECK(bits(fp16, count) == 16.25);
    for (const Format format : {int8, qint8, fp8}) CHECK(bits(format, count) == 8.25);
    CHECK(bits(int6, count) == 6.25);
    CHECK(bits(int4, count) == 4.25);
  }
  CHECK(detail::encoded_bytes(int8, 0) == 0);
  CHECK(detail::encoded_bytes({Encoding::int4, 32}, 33) == 40);
}

}  // namespace
}  // namespace qccl::test
