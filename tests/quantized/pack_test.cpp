#include "qccl/pack.hpp"

#include <cmath>
#include <cstring>

#include "oracle.hpp"
#include "pack/table.hpp"
#include "qccl/error.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"

using namespace oracle;
using qccl::QuantizedView;
using Bytes = std::vector<std::byte>;

namespace {

Bytes from_hex(std::string_view text) {
  Bytes bytes;
  for (std::size_t i = 0; i < text.size(); i += 2) {
    if (text[i] == ' ') ++i;
    bytes.push_back(static_cast<std::byte>(std::stoi(std::string(text.substr(i, 2)), nullptr, 16)));
  }
  return bytes;
}

// What the first release, commit 3af87c1, writes for golden_tensors. It never changes: a different
// layout needs a new version.
const Bytes golden = from_hex(
    "5143434c 01000000 03000000 15000000 0401000000000000"  // header
    "020c060202 02 03"                                      // 24: int8[2, 3] along axis 0
    "100a000101 c801 05"                                    // 31: int4[5] in blocks of 200
    "0c00000100 01"                                         // 39: float32[1]
    "000000"
    "0000003f 00000040"  // 48: scales 0.5 and 2
    "ffffffff 07000000"  // 56: zero points -1 and 7
    "0034"               // 64: scale 0.25
    "0000000000000000000000000000 00000000000000000000000000000000"
    "00000000000000000000000000000000 00000000000000000000000000000000"
    "80ff0001027f 00000000000000000000 00000000000000000000000000000000"  // 128
    "00000000000000000000000000000000 00000000000000000000000000000000"
    "f81007 00000000000000000000000000 00000000000000000000000000000000"  // 192
    "00000000000000000000000000000000 00000000000000000000000000000000"
    "0000c03f");  // 256

std::vector<Quantized> golden_tensors() {
  return {{{{2, 3}, 0},
           Array(DType::int8, {2, 3}, {-128, -1, 0, 1, 2, 127}),
           Array(DType::float32, {2}, {0.5, 2}),
           Array(DType::int32, {2}, {-1, 7})},
          {{{5}, {}, 200},
           Array(DType::int4, {5}, {-8, -1, 0, 1, 7}),
           Array(DType::float16, {1}, {0.25})},
          {{}, Array(DType::float32, {1}, {1.5})}};
}

// Written from docs/packed.md.
const Bytes golden_2 = from_hex(
    "5143434c 02000000 01000000 09000000 4600000000000000"  // header
    "120e0002c0 01 04 02 06"  // 24: float4_e2m1fn[2, 6] in blocks of [1, 4], with a tensor scale
    "00000000000000"
    "0000403f 00000000"  // 40: tensor scale 0.75
    "38 40 00 b8"        // 48: scales 1, 2, 0 and -1
    "000000000000000000000000"
    "103254 7698fe");  // 64

Quantized golden_tensor_2() {
  return {{{2, 6}, {}, 0, {1, 4}},
          Array(DType::float4_e2m1fn, {2, 6}, {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -4, -6}),
          Array(DType::float8_e4m3fn, {2, 2}, {1, 2, 0, -1}),
          {},
          Array(DType::float32, {}, {0.75})};
}

std::vector<QuantizedView> views_of(std::vector<Quantized>& tensors) {
  std::vector<QuantizedView> views;
  views.reserve(tensors.size());
  for (Quantized& tensor : tensors) views.push_back(tensor.view());
  return views;
}

void check_unpacks_to(std::span<const std::byte> buffer, const std::vector<QuantizedView>& sent) {
  const std::vector<QuantizedView> views = qccl::unpack(buffer);
  REQUIRE(views.size() == sent.size());
  const auto check_part = [&](const qccl::TensorView& part, const qccl::TensorView& original,
                              std::ptrdiff_t alignment) {
    check_same(copy_of(part), copy_of(original));
    if (part.count() == 0) return;
    const auto offset = static_cast<const std::byte*>(part.data()) - buffer.data();
    CHECK(offset % alignment == 0);
    CHECK(static_cast<std::size_t>(offset) <= buffer.size() - part.bytes());
    CHECK_FALSE(part.writable());
  };
  for (std::size_t i = 0; i < sent.size(); ++i) {
    check_part(views[i].data, sent[i].data, 64);
    check_part(views[i].scale, sent[i].scale, 8);
    check_part(views[i].zero_point, sent[i].zero_point, 8);
    check_part(views[i].tensor_scale, sent[i].tensor_scale, 8);
    CHECK(std::ranges::equal(views[i].block_shape.sizes(), sent[i].block_shape.sizes()));
    const auto dims = static_cast<int>(sent[i].data.shape().size());
    CHECK(views[i].axis.value_or(-1) == (sent[i].axis ? (*sent[i].axis + dims) % dims : -1));
    CHECK(views[i].block == sent[i].block);
  }
}

/// Why unpack refuses the buffer, or "" if it does not. A refusal allocates only its message.
std::string refusal(const Bytes& buffer) {
  take_allocated_bytes();
  try {
    qccl::unpack(buffer);
    return "";
  } catch (const qccl::ArgumentError& error) {
    REQUIRE(take_allocated_bytes() < 4096);
    return error.what();
  }
}

Bytes patched(Bytes buffer, std::size_t offset, std::string_view hex) {
  std::ranges::copy(from_hex(hex), &buffer[offset]);
  return buffer;
}

/// A buffer of `total` bytes whose table is `tensors` copies of an entry.
Bytes with_table(std::uint32_t tensors, std::string_view entry_hex, std::uint64_t total) {
  const Bytes entry = from_hex(entry_hex);
  const auto table = static_cast<std::uint32_t>(tensors * entry.size());
  Bytes buffer(total);
  std::memcpy(buffer.data(), golden.data(), 8);
  std::memcpy(&buffer[8], &tensors, 4);
  std::memcpy(&buffer[12], &table, 4);
  std::memcpy(&buffer[16], &total, 8);
  for (std::size_t i = 0; i < tensors; ++i)
    std::ranges::copy(entry, &buffer[24 + i * entry.size()]);
  return buffer;
}

}  // namespace

TEST_CASE("the golden buffer pins version 1") {
  auto tensors = golden_tensors();
  CHECK(qccl::pack(views_of(tensors)) == golden);
  check_unpacks_to(golden, views_of(tensors));
}

TEST_CASE("the second golden buffer pins version 2") {
  Quantized tensor = golden_tensor_2();
  CHECK(qccl::pack(tensor.view()) == golden_2);
  check_unpacks_to(golden_2, {tensor.view()});
}

TEST_CASE("packing judges no value") {
  auto tensors = golden_tensors();
  tensors[0].scale.set(1, NAN);
  tensors[0].zero_point.set(1, 1000);
  check_unpacks_to(qccl::pack(views_of(tensors)), views_of(tensors));
}

TEST_CASE("mixed lists come back bit for bit from a buffer at any address") {
  Random random(1);
  std::vector<Quantized> tensors;
  for (const Grouping& grouping : groupings) {
    for (const DType codes : code_dtypes)
      tensors.push_back(random_quantized(codes, grouping, random));
  }
  for (int dtype = 0; dtype <= static_cast<int>(DType::float8_e8m0fnu); ++dtype) {
    Array plain(static_cast<DType>(dtype), {dtype % 4, 3});
    for (std::size_t i = 0; i < plain.count(); ++i) plain.set(i, static_cast<double>(random() % 8));
    tensors.push_back({{}, plain});
  }
  tensors.push_back({{}, Array(DType::float64, Shape(qccl::max_dims, 1), {3})});

  for (const std::size_t length : {tensors.size(), 0UL, 1UL, 1UL, 2UL, 3UL, 7UL, 20UL}) {
    std::ranges::shuffle(tensors, random);
    std::vector<QuantizedView> views = views_of(tensors);
    views.resize(length);
    const std::size_t size = qccl::packed_bytes(views);
    const std::size_t shift = random() % 64;
    Bytes memory(shift + size + 1, std::byte{0xaa});
    const auto used = qccl::pack(views, std::span(memory).subspan(shift));
    REQUIRE(used.size() == size);
    CHECK(memory.back() == std::byte{0xaa});
    CHECK(std::ranges::equal(used, qccl::pack(views)));
    check_unpacks_to(used, views);
  }
}

TEST_CASE("strided tensors are packed in row-major order") {
  Random random(2);
  Quantized tensor = random_quantized(DType::int8, {{6, 10}, 1}, random);
  auto* codes = reinterpret_cast<std::int8_t*>(tensor.data.data());
  std::vector<QuantizedView> views(3, tensor.view());
  views[0].data = {codes, {6, 10}, {1, 6}};
  views[1].data = {codes + 59, {3, 10}, {-20, -1}};
  views[2].data = {codes, {4, 10}, {0, 1}};
  check_unpacks_to(qccl::pack(views), views);
}

TEST_CASE("pack refuses bad arguments before it writes") {
  auto tensors = golden_tensors();
  std::vector<QuantizedView> views = views_of(tensors);
  Bytes buffer(golden.size());
  const auto refuses = [&](std::span<std::byte> into, const char* why) {
    CHECK_THROWS_WITH(qccl::pack(views, into), ContainsSubstring(why));
    CHECK(buffer == Bytes(golden.size()));
  };
  refuses(std::span(buffer).first(259), "pack: the buffer has 259 bytes, and the tensors need 260");
  views[2].data = std::span(buffer).first(1);
  refuses(buffer, "tensors[2] shares memory with the buffer");
  views[2].data = {tensors[2].data.data(), {1}, {}, qccl::Device::cuda};
  refuses(buffer, "tensors[2] is in CUDA memory");

  const double one = 1;
  views.assign(64, {.data = {&one, {std::int64_t{1} << 52}, {0}}});
  CHECK_THROWS_WITH(qccl::packed_bytes(views), ContainsSubstring("more than 2^60 bytes"));
}

TEST_CASE("unpack refuses every truncation and any extra byte") {
  for (auto end = golden.begin(); end != golden.end(); ++end) {
    CHECK_THAT(refusal(Bytes(golden.begin(), end)), ContainsSubstring("truncated"));
  }
  Bytes longer = golden;
  longer.emplace_back();
  CHECK(refusal(longer) ==
        "unpack: the packed buffer is overlong: it has 261 bytes, and its header says 260");
}

TEST_CASE("unpack names what is wrong with a buffer") {
  const std::vector<std::pair<Bytes, const char*>> cases{
      {patched(golden, 0, "50"), "not a packed buffer"},
      {patched(golden, 4, "03"), "has version 3: this qccl reads versions 1 to 2"},
      {patched(golden, 4, "02"), "version 2, and its tensors are those of version 1"},
      {patched(golden_2, 4, "01"), "version 1, and its tensors are those of version 2"},
      {patched(golden_2, 25, "00"), "a tensor scale but no scale"},
      {patched(golden_2, 27, "00"), "a block shape but no dimensions"},
      {patched(golden_2, 30, "00"), "tensor[0] has a block of 0"},
      {patched(golden, 8, "ffffffff"), "4294967295 tensors: the limit is 1048576"},
      {patched(golden, 8, "00001000"), "header is inconsistent"},
      {patched(golden, 8, "04"), "table ends inside packed tensor[3]"},
      {patched(golden, 8, "02"), "6 bytes after its last tensor"},
      {patched(golden, 12, "ffffffff"), "header is inconsistent"},
      {patched(golden, 16, "ffffffffffffffff"), "truncated"},
      {patched(golden, 24, "63"), "tensor[0] has the unknown dtype 99"},
      {patched(golden, 24, "0c"), "tensor[0] has codes of dtype float32"},
      {patched(golden, 24, "0e"), "which float8_e4m3fn codes do not take"},
      {patched(golden, 25, "06"), "scales of dtype int32"},
      {patched(golden, 25, "00"), "a zero point but no scale"},
      {patched(golden, 26, "0d"), "zero points of dtype float64"},
      {patched(golden, 27, "11"), "17 dimensions: the limit is 16"},
      {patched(golden, 28, "04"), "axis 2 but 2 dimensions"},
      {patched(golden, 30, "7f"), "its tensors take 452 bytes, and its header says 260"},
      {patched(golden, 30, "02"), "padding before byte 192 is not zero"},
      {patched(golden, 36, "00"), "tensor[1] has a block of 0"},
      {patched(golden, 37, "00"), "tensor[1] has a malformed size or block"},
      {patched(golden, 46, "01"), "padding before byte 48 is not zero"},
      {with_table(1, "0200000100 ffffffffffffffffff01", 64), "malformed"},
      {with_table(1, "0200000200 8080808010 8080808010", 64), "more than 2^52 elements"},
      {with_table(1, "0200000300 00 8080808010 8080808010", 64), "more than 2^52 elements"},
      // These sizes add up to 2^64.
      {with_table(512, "0d00000100 8080808080808008", 6720), "more than 2^60 bytes"},
      // All is well with 100,000 tensors until the padding after the first scale.
      {patched(with_table(100'000, "020c000100 00", 1'400'064), 600'028, "01"), "padding"},
  };
  for (const auto& [buffer, why] : cases) CHECK_THAT(refusal(buffer), ContainsSubstring(why));
}

TEST_CASE("a buffer with one byte changed is refused, or is exactly what pack would write") {
  std::size_t refused = 0;
  for (std::size_t at = 0; at < golden.size(); ++at) {
    for (int change = 1; change < 256; change += at < 66 ? 1 : 127) {
      Bytes buffer = golden;
      buffer[at] ^= static_cast<std::byte>(change);
      if (refusal(buffer).empty()) {
        REQUIRE(at >= qccl::detail::pack_header_bytes);
        REQUIRE(qccl::pack(qccl::unpack(buffer)) == buffer);
      } else {
        ++refused;
      }
    }
  }
  CHECK(refused > 10'000);
}

TEST_CASE("a table is parsed without its body, and filling it again allocates nothing") {
  auto tensors = golden_tensors();
  const std::vector<QuantizedView> views = views_of(tensors);
  qccl::detail::Table sent, received;
  for (int round = 0; round < 2; ++round) {
    take_allocated_bytes();
    sent.assign(views, "inputs");
    received.parse(sent.bytes());
    CHECK((take_allocated_bytes() == 0) == (round == 1));
  }
  CHECK(std::ranges::equal(received.bytes(), std::span(golden).first(45)));
  CHECK(received.parameters_end() == 66);
  CHECK(received.total_bytes() == 260);
  CHECK(received.entries()[0].parameters[2] == 56);
  CHECK(received.entries()[1].data == 192);
  CHECK(received.entries()[1].layout == sent.entries()[1].layout);
  CHECK(to_string(received.entries()[0].layout) ==
        "int8[2, 3] with float32 scales and int32 zero points along axis 0");
  CHECK_THROWS_WITH(received.parse(sent.bytes().first(44)), ContainsSubstring("truncated"));
}
