#include "lossless/sections.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "codec/float_environment.hpp"
#include "format/layout.hpp"
#include "lossless/cascade.hpp"

namespace qccl::detail::lossless {
namespace {

// The flags that start a section of values.
/// The last plane is less the mean of each group, since a tensor's scale varies along it.
constexpr Byte centered = 1;
/// The planes hold the values times the divisor. Dividing by 3 fills the mantissa of a sum of
/// short values, such as gradients under autocast, so the receiver divides.
constexpr Byte undivided = 2;

/// Whether centering would smear many zeros, which are all one symbol without it.
bool has_scattered_zeros(const Byte* exponents, std::size_t count) {
  std::size_t edges = 0, pairs = 0;
  for (std::size_t i = 0; i + 1 < count; i += count / 64 | 1, ++pairs) {
    edges += (exponents[i] == 0) != (exponents[i + 1] == 0) ? 1 : 0;
  }
  return 8 * edges > pairs;
}

/// Fills `dividends`, if the first group shows that they are shorter than the values.
bool undivide(const Byte* from, std::size_t count, float divisor, Byte* dividends) {
  const DefaultFloatEnvironment environment;
  if (!kernels().multiply(from, group, divisor, dividends)) return false;
  std::size_t shortened = 0;
  for (std::size_t low = 0; low < group * sizeof(float); low += sizeof(float)) {
    shortened += dividends[low] == 0 && from[low] != 0 ? 1 : 0;
  }
  return 4 * shortened > group && kernels().multiply(from, count, divisor, dividends);
}

/// Adds each block's zero point to its codes, or subtracts it, and wraps around.
void shift_codes(const AffineSection& section, const Byte* range, int sign, const Byte* from,
                 std::size_t count, Scratch& scratch) {
  const Format format = section.format;
  const auto block = static_cast<std::size_t>(format.block);
  const std::size_t headers =
      code_bytes(format, section.total) + section.first / block * sizeof(float);
  for (std::size_t i = 0; i < count / block; ++i) {
    const Byte zero_point = section.has_headers ? range[headers + i * sizeof(float)] : 0;
    scratch.offsets[i] = static_cast<Byte>(sign * zero_point);
  }
  const auto mask = static_cast<Byte>((1U << code_bits(format.encoding)) - 1);
  kernels().offset(from, count, scratch.offsets.data(), block, mask, scratch.planes[0].data());
}

}  // namespace

bool ValueSection::write(const Byte* from, std::size_t count, Scratch& scratch, Writer& out) const {
  std::size_t noisy = 0;
  while (noisy < values.width && looks_random(from + noisy, count, values.width)) ++noisy;
  if (noisy == values.width) return false;

  Byte flags = 0;
  if (divisor != 0 &&
      undivide(from, count, static_cast<float>(divisor), scratch.dividends.data())) {
    flags |= undivided;
    from = scratch.dividends.data();
    noisy = 0;
  }
  // The planes of noise come first, so they can go straight to their place.
  Byte* const start = out.take(1);
  std::array<Byte*, 8> planes;
  for (std::size_t j = 0; j < values.width; ++j) {
    planes[j] = j < noisy ? start_stored_plane(count, out) : scratch.planes[j].data();
  }
  kernels().split(from, count, values, planes.data());
  for (std::size_t j = noisy; j + 1 < values.width; ++j) {
    write_plane(planes[j], count, scratch.spare.data(), out);
  }

  Byte* const last = planes[values.width - 1];
  // The last plane of fp64 holds only the exponent's high bits, and fp8's scale is in its blocks'.
  const bool has_exponents = values.floats && (values.width == 2 || values.width == 4);
  if (has_exponents && !has_scattered_zeros(last, count)) {
    flags |= centered;
    kernels().center(last, count, scratch.offsets.data());
    write_plane(scratch.offsets.data(), count / group, scratch.spare.data(), out);
  }
  write_plane(last, count, scratch.spare.data(), out);
  *start = flags;
  return true;
}

void ValueSection::read(Reader& in, std::size_t count, Scratch& scratch, Byte* to) const {
  const Byte flags = in.read();
  expect((flags & ~(divisor != 0 ? centered | undivided : centered)) == 0, "a flag is unknown");
  const auto read = [&](std::size_t size, Byte* room) {
    return read_plane(in, size, room, scratch.spare.data());
  };
  std::array<const Byte*, 8> planes;
  const std::size_t last = values.width - 1;
  for (std::size_t j = 0; j < last; ++j) planes[j] = read(count, scratch.planes[j].data());
  Byte* const room = scratch.planes[last].data();
  if ((flags & centered) != 0) {
    const Byte* const means = read(count / group, scratch.offsets.data());
    kernels().offset(read(count, room), count, means, group, 0xFF, room);
    planes[last] = room;
  } else {
    planes[last] = read(count, room);
  }
  kernels().join(planes.data(), count, values, to);
  if ((flags & undivided) != 0) {
    const DefaultFloatEnvironment environment;
    expect(kernels().divide(to, count, static_cast<float>(divisor)), "a dividend is NaN");
  }
}

std::array<AffineSection::Fields, 2> AffineSection::fields(std::size_t count) const {
  const FormatRow row = row_of(format.encoding);
  const auto low = static_cast<std::size_t>(row.low_bits);
  const auto high = static_cast<std::size_t>(row.high_bits);
  return {{{low, 0, first / 8 * low, count / 8 * low},
           {high, low, total / 8 * low + first / 8 * high, count / 8 * high}}};
}

void AffineSection::write(const Byte* range, std::size_t count, Scratch& scratch,
                          Writer& out) const {
  Byte* const plane = scratch.planes[0].data();
  Byte* const padded = scratch.planes[1].data();
  for (const auto [bits, shift, offset, bytes] : fields(count)) {
    if (bits == 0) continue;
    std::memcpy(padded, range + offset, bytes);
    kernels().unpack(padded, bits, shift, plane, count);
  }
  shift_codes(*this, range, -1, plane, count, scratch);
  write_plane(plane, count, scratch.spare.data(), out);
}

void AffineSection::read(Reader& in, std::size_t count, Scratch& scratch, Byte* range) const {
  Byte* const plane = scratch.planes[0].data();
  Byte* const padded = scratch.planes[1].data();
  shift_codes(*this, range, 1, read_plane(in, count, plane, scratch.spare.data()), count, scratch);
  for (const auto [bits, shift, offset, bytes] : fields(count)) {
    if (bits == 0) continue;
    kernels().pack(plane, count, bits, shift, padded);
    std::memcpy(range + offset, padded, bytes);
  }
}

}  // namespace qccl::detail::lossless
