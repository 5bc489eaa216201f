#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace qccl {

/// How a value is written on the wire. docs/formats.md defines each.
enum class Encoding : std::uint8_t { exact, bf16, fp16, int8, qint8, fp8, int6, int4, int3, int2 };

/// A wire format: an encoding, and how many values share a scale (32, 64, 128 or 256).
struct Format {
  Encoding encoding = Encoding::exact;
  int block = 128;
  /// For int8: use it only where that is quicker than exact. See Config::link_speed.
  bool adaptive = false;

  friend constexpr bool operator==(Format, Format) = default;
};

inline constexpr Format exact{Encoding::exact};
inline constexpr Format bf16{Encoding::bf16};
inline constexpr Format fp16{Encoding::fp16};
inline constexpr Format int8{Encoding::int8};
inline constexpr Format qint8{Encoding::qint8};
inline constexpr Format fp8{Encoding::fp8};
inline constexpr Format int6{Encoding::int6};
inline constexpr Format int4{Encoding::int4};
inline constexpr Format int3{Encoding::int3};
inline constexpr Format int2{Encoding::int2};
/// "auto": int8 where it pays, and exact where it does not.
inline constexpr Format automatic{.encoding = Encoding::int8, .adaptive = true};

/// The default of Config::exact_below_bytes.
inline constexpr std::size_t exact_below_bytes = std::size_t{32} << 10;

/// Every lossy format, with the default block. `exact` and `automatic` are not among them.
std::span<const Format> formats();

/// Reads "name" or "name:block" in any letter case. Throws ArgumentError.
Format parse_format(std::string_view text);

/// The text that parse_format reads, without the block if that is the default.
std::string to_string(Format format);

/// The most that one quantization changes a value, over its block's largest magnitude.
double error_bound(Format format);

/// The bits of one value's code, without its share of the block's scale. 0 for `exact`.
std::size_t code_bits(Format format);

}  // namespace qccl
