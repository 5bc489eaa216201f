#include "lossless/frame.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <memory>

#include "format/layout.hpp"
#include "lossless/sections.hpp"
#include "support/text.hpp"

namespace qccl::detail::lossless {
namespace {

using Kind = Content::Kind;

static_assert(std::endian::native == std::endian::little && sizeof(Content) == 4,
              "a frame starts with its Content's bytes");

/// The byte that starts a section.
constexpr Byte stored = 0, coded = 1;

Format format_of(Content content) {
  return {static_cast<Encoding>(content.type), content.parameter};
}

/// Whether `bytes` can be such a content.
bool describes(Content content, std::size_t bytes) {
  const bool has_width = std::has_single_bit(content.type) && content.type <= 8;
  switch (content.kind) {
    case Kind::noise:
    case Kind::nibbles:
      return content == Content{content.kind};
    case Kind::integers:
      return has_width && content.parameter == 0;
    case Kind::floats:
      return has_width && (content.parameter == 0 || content.type == sizeof(float));
    case Kind::encoded:
      return content.type >= 1 && content.type <= lossy_count &&
             std::has_single_bit(content.parameter) && content.parameter >= min_block &&
             content.parameter <= max_block && bytes % encoded_bytes(format_of(content), 1) == 0;
  }
  return false;
}

/// Cuts a frame's bytes into its parts, in order, for the encoder and the decoder alike.
template <class Visitor>
void walk(Content content, std::size_t bytes, Visitor& visit) {
  const auto values = [&](ValueSection section, std::size_t offset, std::size_t size) {
    const std::size_t grouped = size / section.bytes(group) * group;
    for (std::size_t first = 0; first < grouped; first += section_values) {
      visit(section, offset + section.bytes(first), std::min(section_values, grouped - first));
    }
    visit.verbatim(offset + section.bytes(grouped), size - section.bytes(grouped));
  };
  const auto codes = [&](AffineSection section) {
    for (; section.first < section.total; section.first += section_values) {
      visit(section, std::min(section_values, section.total - section.first));
    }
  };
  if (content.kind == Kind::noise) return visit.verbatim(0, bytes);
  if (content.kind == Kind::nibbles) {
    const std::size_t count = 2 * bytes / group * group;
    codes({{Encoding::int4, group}, count, 0, false});
    return visit.verbatim(count / 2, bytes - count / 2);
  }
  if (content.kind != Kind::encoded) {
    return values({{content.type, content.kind == Kind::floats}, content.parameter}, 0, bytes);
  }
  const Format format = format_of(content);
  const Family family = row_of(format.encoding).family;
  const std::size_t count = bytes / encoded_bytes(format, 1) * content.parameter;
  const std::size_t headers = code_bytes(format, count);
  values({{sizeof(float), true}}, headers, bytes - headers);
  if (family == Family::affine) return codes({format, count, 0});
  values({{code_bits(format.encoding) / 8, family != Family::symmetric}}, 0, headers);
}

Scratch& scratch() {
  thread_local const auto memory = std::make_unique_for_overwrite<Scratch>();
  return *memory;
}

struct Compressor {
  const Byte* from;
  Scratch& scratch;
  Writer out;

  void verbatim(std::size_t offset, std::size_t bytes) { out.write(from + offset, bytes); }

  /// Keeps what `write` writes if that is shorter than `bytes`, and otherwise starts a stored
  /// section.
  template <class Write>
  bool shortens(std::size_t bytes, Write write) {
    const std::size_t start = out.used();
    Byte* const section = out.take(1 + bytes);
    Writer trial(section + 1, bytes - 1);
    const bool shorter = write(trial) && !trial.overflowed();
    *section = shorter ? coded : stored;
    out.rewind(start + 1 + (shorter ? trial.used() : 0));
    return shorter;
  }

  void operator()(const ValueSection& section, std::size_t offset, std::size_t count) {
    const auto write = [&](Writer& to) { return section.write(from + offset, count, scratch, to); };
    if (!shortens(section.bytes(count), write)) verbatim(offset, section.bytes(count));
  }

  void operator()(const AffineSection& section, std::size_t count) {
    const auto write = [&](Writer& to) { return section.write(from, count, scratch, to), true; };
    if (shortens(code_bytes(section.format, count), write)) return;
    for (const auto& fields : section.fields(count)) verbatim(fields.offset, fields.bytes);
  }
};

struct Decompressor {
  Reader& in;
  Scratch& scratch;
  Byte* to;

  void verbatim(std::size_t offset, std::size_t bytes) {
    std::copy_n(in.take(bytes), bytes, to + offset);
  }

  bool is_coded() {
    const Byte kind = in.read();
    expect(kind == stored || kind == coded, "a section is of an unknown kind");
    return kind == coded;
  }

  void operator()(const ValueSection& section, std::size_t offset, std::size_t count) {
    if (is_coded()) return section.read(in, count, scratch, to + offset);
    verbatim(offset, section.bytes(count));
  }

  void operator()(const AffineSection& section, std::size_t count) {
    if (is_coded()) return section.read(in, count, scratch, to);
    for (const auto& fields : section.fields(count)) verbatim(fields.offset, fields.bytes);
  }
};

}  // namespace

Content Content::of(DType dtype, std::size_t divisor) {
  if (bits_of(dtype) == 4) return {Kind::nibbles};
  const auto width = static_cast<std::uint8_t>(bytes_of(dtype));
  const bool floats = is_compressible(dtype) || dtype == DType::float64 ||
                      dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
  // Dividing by a power of two leaves the mantissa alone.
  const bool divided = dtype == DType::float32 && !std::has_single_bit(divisor) &&
                       divisor <= std::numeric_limits<std::uint16_t>::max();
  return {floats ? Kind::floats : Kind::integers, width,
          static_cast<std::uint16_t>(divided ? divisor : 0)};
}

Content Content::of(Format format) {
  return {Kind::encoded, static_cast<std::uint8_t>(format.encoding),
          static_cast<std::uint16_t>(format.block)};
}

std::size_t compress(std::span<const std::byte> from, Content content, std::byte* to) {
  if (!describes(content, from.size())) content = {};
  Compressor compressor{reinterpret_cast<const Byte*>(from.data()), scratch(),
                        Writer({to, frame_bound(from.size())})};
  compressor.out.write_value(content);
  walk(content, from.size(), compressor);
  return compressor.out.used();
}

void decompress(Reader& from, std::span<std::byte> to) {
  const auto content = from.read<Content>();
  expect(describes(content, to.size()), "its header does not fit its size");
  Decompressor decompressor{from, scratch(), reinterpret_cast<Byte*>(to.data())};
  walk(content, to.size(), decompressor);
}

std::size_t decompress_from(int rank, std::span<const std::byte> message, std::span<std::byte> to) {
  Reader in(message);
  try {
    decompress(in, to);
  } catch (const Malformed& fault) {
    fail_transport("rank ", rank, " sent a malformed frame: ", fault.what());
  }
  return in.used();
}

}  // namespace qccl::detail::lossless
