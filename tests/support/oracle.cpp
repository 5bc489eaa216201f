#include "support/oracle.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "bench/common/soft_float.hpp"

namespace qccl::oracle {
namespace {

constexpr float nan = std::numeric_limits<float>::quiet_NaN();
constexpr float infinity = std::numeric_limits<float>::infinity();

// Little-endian fields of `width` bits.

std::uint64_t get(const std::byte* data, std::size_t index, std::size_t width) {
  std::uint64_t field = 0;
  std::memcpy(&field, data + index * width / 8, (width + 7) / 8);
  return width < 8 ? (field >> (index * width % 8)) % (1U << width) : field;
}

/// Fields narrower than a byte must start out zero.
void put(std::byte* data, std::size_t index, std::size_t width, std::uint64_t field) {
  if (width < 8) {
    data[index * width / 8] |= static_cast<std::byte>(field << (index * width % 8));
  } else {
    std::memcpy(data + index * width / 8, &field, width / 8);
  }
}

struct Scheme {
  std::size_t bits;
  std::size_t low_bits;  ///< Those in the first plane. Any others are in a second.
  float top;             ///< The largest code.
  float half_step;       ///< Half the widest gap between codes.
  bool affine;
};

Scheme scheme_of(Encoding encoding) {
  if (encoding == Encoding::bf16 || encoding == Encoding::fp16) return {16, 16, 65504, 16, false};
  if (encoding == Encoding::int8) return {8, 8, 127, 0.5F, false};
  if (encoding == Encoding::qint8) return {8, 8, 255, 0.5F, true};
  if (encoding == Encoding::fp8) return {8, 8, 448, 16, false};
  if (encoding == Encoding::int6) return {6, 4, 63, 0.5F, true};
  if (encoding == Encoding::int4) return {4, 4, 15, 0.5F, true};
  if (encoding == Encoding::int3) return {3, 2, 7, 0.5F, true};
  if (encoding == Encoding::int2) return {2, 2, 3, 0.5F, true};
  throw std::logic_error("the oracle does not know this format yet");
}

/// The offsets of the parts of an encoded form.
struct Layout {
  Layout(Format format, std::size_t count)
      : block(static_cast<std::size_t>(format.block)),
        padded((count + block - 1) / block * block),
        high_plane(padded * scheme_of(format.encoding).low_bits / 8),
        headers(padded * scheme_of(format.encoding).bits / 8),
        size(headers + (format.encoding == Encoding::bf16 ? 0 : padded / block * 4)) {}

  std::size_t block;
  std::size_t padded;
  std::size_t high_plane;
  std::size_t headers;
  std::size_t size;
};

struct Header {
  float scale;
  std::uint32_t zero_point;
};

Header header_for(Encoding encoding, std::span<const float> block) {
  const Scheme scheme = scheme_of(encoding);
  const float below = std::max(0.0F, -std::ranges::min(block));
  const float above = std::max(0.0F, std::ranges::max(block));
  if (encoding == Encoding::fp16) {
    float scale = FLT_MIN;
    while (std::max(below, above) > 65504.0 * scale) scale *= 2;
    return {scale, 0};
  }
  if (!scheme.affine) return {std::max(std::max(below, above) / scheme.top, FLT_MIN), 0};
  const float step = std::max((below / 2 + above / 2) / (scheme.top / 2), FLT_MIN);
  std::uint32_t bits = std::bit_cast<std::uint32_t>(step) + 16;
  while (bits % 256 != 0) ++bits;
  const auto scale = std::bit_cast<float>(bits);
  return {scale, static_cast<std::uint32_t>(std::nearbyint(below * (1 / scale)))};
}

Header header_at(Format format, const std::byte* encoded, std::size_t count, std::size_t i) {
  const Layout layout(format, count);
  const auto bits = static_cast<std::uint32_t>(get(encoded + layout.headers, i / layout.block, 32));
  const std::uint32_t zero_point = scheme_of(format.encoding).affine ? bits % 256 : 0;
  return {std::bit_cast<float>(bits - zero_point), zero_point};
}

float clamp(float value, double limit) {
  return std::abs(value) > limit ? std::copysign(static_cast<float>(limit), value) : value;
}

float clamp_finite(float value, double limit) {
  return std::isfinite(value) ? clamp(value, limit) : value;
}

std::uint64_t code_for(Encoding encoding, float value, Header header) {
  const float scaled = value * (1 / header.scale);
  if (encoding == Encoding::fp16) return to_bits(DType::float16, scaled);
  if (encoding == Encoding::fp8) return to_bits(DType::float8_e4m3fn, clamp(scaled, 448));
  // The codec claims that no code needs clamping, so a code that did would show as a difference.
  const Scheme scheme = scheme_of(encoding);
  const float code = std::nearbyint(scaled) + static_cast<float>(header.zero_point);
  return static_cast<std::uint64_t>(
      static_cast<std::int64_t>(std::clamp(code, scheme.affine ? 0 : -scheme.top, scheme.top)));
}

double value_of(Encoding encoding, std::uint64_t code, Header header) {
  if (encoding == Encoding::fp16) return from_bits(DType::float16, code);
  if (encoding == Encoding::fp8) return from_bits(DType::float8_e4m3fn, code);
  if (encoding == Encoding::int8) return static_cast<std::int8_t>(code);
  return static_cast<double>(code) - header.zero_point;
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

template <class T>
T prescale_for(std::size_t terms) {
  return 1 / static_cast<T>(2 * std::bit_ceil(terms));
}

using Table = std::vector<std::vector<float>>;

/// Value i of a step whose plain result is out of the dtype's range.
float out_of_range(Format format, DType dtype, const detail::FusedStep& step, const Table& terms,
                   std::size_t i) {
  const auto prescale = prescale_for<float>(terms.size());
  const auto limit = static_cast<float>(largest(dtype));
  const double ulp = limit - from_bits(dtype, to_bits(dtype, limit) - 1);
  float tolerance = static_cast<float>(ulp / 2) * prescale;
  float sum = 0;
  for (std::size_t t = 0; t < terms.size(); ++t) {
    sum += terms[t][i] * prescale;
    if (!step.terms[t].encoded) continue;
    const float bound = format.encoding == Encoding::bf16
                            ? std::abs(terms[t][i]) / 256
                            : header_at(format, step.terms[t].data, step.count, i).scale *
                                  scheme_of(format.encoding).half_step;
    tolerance += bound * (prescale * 129 / 128);
  }
  if (!std::isfinite(sum)) return sum;
  const float result = sum / step.divisor;
  const bool averages = step.divisor >= static_cast<float>(terms.size());
  const bool forgiven = averages || std::abs(result) - limit * prescale < tolerance;
  return forgiven ? clamp(result / prescale, limit) : std::copysign(infinity, result);
}

std::vector<float> input_of(DType dtype, const std::byte* data, const detail::FusedStep& step) {
  std::vector<float> values = from_tensor(dtype, {data, step.count * bits_of(dtype) / 8});
  for (std::size_t i = 0; step.residual != nullptr && i < step.count; ++i) {
    const float sum = values[i] + step.residual[i];
    values[i] = std::isfinite(values[i]) ? clamp(sum, largest(dtype)) : sum;
  }
  return values;
}

std::vector<float> result_of(Format format, DType dtype, const detail::FusedStep& step) {
  Table terms;
  for (const detail::Term& term : step.terms) {
    terms.push_back(term.encoded ? decode(format, dtype, term.data, step.count)
                                 : input_of(dtype, term.data, step));
  }
  std::vector<float> result = terms[0];
  const double limit = largest(dtype);
  for (std::size_t i = 0; i < step.count; ++i) {
    for (std::size_t t = 1; t < terms.size(); ++t) result[i] += terms[t][i];
    result[i] /= step.divisor;
    if (!(std::abs(result[i]) <= limit)) result[i] = out_of_range(format, dtype, step, terms, i);
  }
  return result;
}

template <class T>
T reduce_floats(Op op, const std::vector<T>& terms) {
  T result = terms[0];
  for (const T term : std::span(terms).subspan(1)) {
    const bool less = term < result || (term == result && std::signbit(term));
    const bool more = term > result || (term == result && !std::signbit(term));
    if (op == Op::sum || op == Op::avg) result += term;
    if (op == Op::product) result *= term;
    if (std::isnan(term) || (op == Op::min && less) || (op == Op::max && more)) result = term;
  }
  if (op != Op::avg) return result;
  const auto count = static_cast<T>(terms.size());
  if (std::isfinite(result)) return result / count;
  const T prescale = prescale_for<T>(terms.size());
  T sum = 0;
  T limit = 0;
  for (const T term : terms) {
    sum += term * prescale;
    limit = std::max(limit, std::abs(term));
  }
  return std::clamp(sum / count / prescale, -limit, limit);
}

template <class T>
std::uint64_t reduce_as(DType dtype, Op op, const std::vector<std::uint64_t>& fields) {
  std::vector<T> terms(fields.size());
  std::ranges::transform(fields, terms.begin(), [&](std::uint64_t bits) {
    return static_cast<T>(from_bits(dtype, bits));
  });
  return to_bits(dtype, reduce_floats(op, terms));
}

std::uint64_t reduce_integers(DType dtype, Op op, const std::vector<std::uint64_t>& fields) {
  const bool is_signed = dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
                         dtype == DType::int64;
  const __int128_t range = __int128_t{1} << bits_of(dtype);
  __int128_t sum = 0;
  __int128_t least = range;
  __int128_t most = -range;
  std::uint64_t product = 1;
  for (const std::uint64_t field : fields) {
    const __int128_t term = is_signed && field >= range / 2 ? field - range : field;
    sum += term;
    least = std::min(least, term);
    most = std::max(most, term);
    product *= field;
  }
  if (dtype == DType::boolean) return (op == Op::sum || op == Op::max ? most : least) != 0 ? 1 : 0;
  if (op == Op::product) return product;
  if (op == Op::avg) sum /= static_cast<__int128_t>(fields.size());
  if (op == Op::sum || op == Op::avg) return static_cast<std::uint64_t>(sum);
  return static_cast<std::uint64_t>(op == Op::min ? least : most);
}

}  // namespace

double largest(DType dtype) { return common::SoftFloat::of(dtype).largest(); }

std::uint64_t to_bits(DType dtype, double value) {
  return common::SoftFloat::of(dtype).to_bits(value);
}

double from_bits(DType dtype, std::uint64_t bits) {
  return common::SoftFloat::of(dtype).from_bits(bits);
}

Bytes to_tensor(DType dtype, std::span<const float> values) {
  Bytes tensor(values.size() * bits_of(dtype) / 8);
  for (std::size_t i = 0; i < values.size(); ++i) {
    put(tensor.data(), i, bits_of(dtype), to_bits(dtype, values[i]));
  }
  return tensor;
}

std::vector<float> from_tensor(DType dtype, std::span<const std::byte> tensor) {
  std::vector<float> values(tensor.size() * 8 / bits_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(from_bits(dtype, get(tensor.data(), i, bits_of(dtype))));
  }
  return values;
}

Bytes encode(Format format, std::span<const float> values) {
  const Layout layout(format, values.size());
  std::vector<float> padded(values.begin(), values.end());
  padded.resize(layout.padded);
  if (format.encoding == Encoding::bf16) {
    for (float& value : padded) value = clamp_finite(value, largest(DType::bfloat16));
    return to_tensor(DType::bfloat16, padded);
  }
  const std::size_t low = scheme_of(format.encoding).low_bits;
  const std::size_t high = scheme_of(format.encoding).bits - low;
  Bytes encoded(layout.size);
  for (std::size_t first = 0; first < layout.padded; first += layout.block) {
    const auto block = std::span(padded).subspan(first, layout.block);
    const Header header = all_finite(block) ? header_for(format.encoding, block) : Header{nan, 0};
    put(&encoded[layout.headers], first / layout.block, 32,
        std::bit_cast<std::uint32_t>(header.scale) + header.zero_point);
    for (std::size_t i = first; i < first + layout.block && !std::isnan(header.scale); ++i) {
      const std::uint64_t code = code_for(format.encoding, padded[i], header);
      put(encoded.data(), i, low, code % (1U << low));
      if (high != 0) put(&encoded[layout.high_plane], i, high, code >> low);
    }
  }
  return encoded;
}

std::vector<float> decode(Format format, DType dtype, const std::byte* encoded, std::size_t count) {
  const Layout layout(format, count);
  const double limit = largest(dtype);
  const std::size_t low = scheme_of(format.encoding).low_bits;
  const std::size_t high = scheme_of(format.encoding).bits - low;
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::uint64_t code = get(encoded, i, low);
    if (high != 0) code += get(encoded + layout.high_plane, i, high) << low;
    if (format.encoding == Encoding::bf16) {
      values[i] = clamp_finite(static_cast<float>(from_bits(DType::bfloat16, code)), limit);
    } else {
      const Header header = header_at(format, encoded, count, i);
      const auto value = static_cast<float>(value_of(format.encoding, code, header));
      values[i] = clamp(value * header.scale, limit);
    }
  }
  return values;
}

void fuse(Format format, DType dtype, const detail::FusedStep& step) {
  const std::vector<float> result = result_of(format, dtype, step);
  std::vector<float> kept = result;
  if (step.encoded != nullptr) {
    std::ranges::copy(encode(format, result), step.encoded);
    kept = decode(format, dtype, step.encoded, step.count);
  }
  if (step.stored != nullptr) std::ranges::copy(to_tensor(dtype, kept), step.stored);
  if (step.residual == nullptr) return;

  const bool has_input = !std::ranges::all_of(step.terms, &detail::Term::encoded);
  const auto block = static_cast<std::size_t>(format.block);
  for (std::size_t first = 0; first < step.count; first += block) {
    const std::size_t size = std::min(block, step.count - first);
    const bool finite = all_finite(std::span(result).subspan(first, size));
    for (std::size_t i = first; i < first + size; ++i) {
      if (has_input) step.residual[i] = clamp((result[i] - kept[i]) * step.divisor, FLT_MAX);
      if (!finite) step.residual[i] = 0;
    }
  }
}

void reduce(DType dtype, Op op, std::span<const std::byte* const> terms, std::byte* to,
            std::size_t count) {
  std::vector<std::uint64_t> fields(terms.size());
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t t = 0; t < terms.size(); ++t) fields[t] = get(terms[t], i, bits_of(dtype));
    if (dtype == DType::float64) {
      put(to, i, 64, reduce_as<double>(dtype, op, fields));
    } else if (dtype >= DType::float16) {
      put(to, i, bits_of(dtype), reduce_as<float>(dtype, op, fields));
    } else {
      put(to, i, bits_of(dtype), reduce_integers(dtype, op, fields));
    }
  }
}

}  // namespace qccl::oracle
