#include "support/lossless_oracle.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <stdexcept>

namespace qccl::oracle {
namespace {

using Numbers = std::vector<unsigned>;

void need(bool holds) {
  if (!holds) throw std::out_of_range("a malformed frame");
}

std::size_t groups(std::size_t count) { return (count + 63) / 64; }

/// Bit `word` of byte `i`, in words that come `words` to a group.
unsigned bit_at(const Numbers& bytes, std::size_t words, std::size_t word, std::size_t i) {
  return bytes.at((i / 64 * words + word) * 8 + i % 64 / 8) >> i % 8 & 1;
}

class FrameReader {
 public:
  FrameReader(std::span<const std::byte>& in, std::size_t size) : in_(in), out_(size) {}

  std::vector<std::byte> read() {
    const Numbers header = take(4);
    const unsigned kind = header[0], type = header[1], parameter = header[2] + 256 * header[3];
    if (kind == 0) {
      need(type == 0 && parameter == 0);
      verbatim(0, out_.size());
    } else if (kind <= 2) {
      need(type == 1 || type == 2 || type == 4 || type == 8);
      need(parameter == 0 || (kind == 2 && type == 4));
      values(0, out_.size(), type, kind == 2, parameter);
    } else if (kind == 3) {
      encoded(type, parameter);
    } else {
      need(kind == 4 && type == 0 && parameter == 0);
      const std::size_t grouped = out_.size() / 32 * 32;
      fields(2 * grouped, 4, 0, [](std::size_t) { return 0U; });
      verbatim(grouped, out_.size() - grouped);
    }
    return out_;
  }

 private:
  Numbers take(std::size_t count) {
    need(count <= in_.size());
    Numbers numbers;
    for (const std::byte byte : in_.first(count))
      numbers.push_back(std::to_integer<unsigned>(byte));
    in_ = in_.subspan(count);
    return numbers;
  }

  unsigned take_below(unsigned limit) {
    const unsigned number = take(1)[0];
    need(number < limit);
    return number;
  }

  void verbatim(std::size_t at, std::size_t count) {
    for (const unsigned byte : take(count)) out_.at(at++) = static_cast<std::byte>(byte);
  }

  Numbers plane(std::size_t count, int step = 0) {
    if (count == 0) return {};
    need(step < 24);
    const unsigned tag = take(1)[0], bits = tag % 16;
    if (tag == 0x00) return take(count);
    if (tag == 0x10) return Numbers(count, take(1)[0]);
    if (tag >= 0x41 && tag <= 0x47) {
      const Numbers words = take(8 * bits * groups(count));
      Numbers bytes = plane(count, step + 1);
      for (std::size_t i = 0; i < count; ++i) {
        for (unsigned j = 0; j < bits; ++j)
          bytes[i] = (2 * bytes[i] + bit_at(words, bits, j, i)) % 256;
      }
      return bytes;
    }
    need((tag >= 0x21 && tag <= 0x23) || (tag == 0x31 && step == 0 && count >= 256));
    const Numbers symbols = take((1U << bits) - 1);
    const Numbers words = tag == 0x31 ? plane(8 * groups(count)) : take(8 * bits * groups(count));
    Numbers codes(64 * groups(count));
    for (std::size_t i = 0; i < codes.size(); ++i) {
      for (unsigned j = 0; j < bits; ++j) codes[i] += bit_at(words, bits, j, i) << j;
    }
    need(std::count(codes.begin() + static_cast<std::ptrdiff_t>(count), codes.end(), 0) == 0);
    codes.resize(count);
    const Numbers rest = plane(std::ranges::count(codes, 0U), step + 1);
    auto next = rest.begin();
    for (unsigned& code : codes) code = code == 0 ? *next++ : symbols[code - 1];
    return codes;
  }

  void values(std::size_t at, std::size_t size, unsigned width, bool floats, unsigned divisor) {
    const std::size_t end = at + size;
    for (std::size_t left = size / width / 64 * 64; left > 0;) {
      const std::size_t count = std::min<std::size_t>(left, 32768);
      take_below(2) == 0 ? verbatim(at, count * width) : section(at, count, width, floats, divisor);
      left -= count;
      at += count * width;
    }
    verbatim(at, end - at);
  }

  void section(std::size_t at, std::size_t count, unsigned width, bool floats, unsigned divisor) {
    const unsigned flags = take_below(divisor == 0 ? 2 : 4);
    std::vector<std::uint64_t> values(count);
    for (unsigned j = 0; j < width; ++j) {
      const bool centered = j == width - 1 && flags % 2 == 1;
      const Numbers means = centered ? plane(count / 64) : Numbers(count / 64);
      const Numbers bytes = plane(count);
      for (std::size_t i = 0; i < count; ++i) {
        values[i] |= std::uint64_t{(bytes[i] + means[i / 64]) % 256} << 8 * j;
      }
    }
    for (std::uint64_t value : values) {
      if (floats && width == 1) value = std::rotr(static_cast<std::uint8_t>(value), 1);
      if (floats && width > 1) {
        const unsigned below = 8 * width - 16;
        const auto top = static_cast<std::uint16_t>(value >> below);
        value ^= static_cast<std::uint64_t>(top ^ std::rotr(top, 1)) << below;
      }
      if (flags >= 2) {
        const auto dividend = std::bit_cast<float>(static_cast<std::uint32_t>(value));
        need(!std::isnan(dividend));
        value = std::bit_cast<std::uint32_t>(dividend / static_cast<float>(divisor));
      }
      for (unsigned j = 0; j < width; ++j) out_.at(at++) = static_cast<std::byte>(value >> 8 * j);
    }
  }

  void encoded(unsigned encoding, unsigned block) {
    enum { bf16 = 1, fp16, int8, qint8, fp8, int6, int4, int3, int2 };
    need(encoding >= bf16 && encoding <= int2);
    need(block == 32 || block == 64 || block == 128 || block == 256);
    const unsigned low = std::array{0, 16, 16, 8, 8, 8, 4, 4, 2, 2}[encoding];
    const unsigned high = encoding == int6 ? 2 : encoding == int3 ? 1 : 0;
    const std::size_t block_bytes = block * (low + high) / 8 + (encoding == bf16 ? 0 : 4);
    need(out_.size() % block_bytes == 0);
    const std::size_t total = out_.size() / block_bytes * block, codes = total * (low + high) / 8;
    values(codes, out_.size() - codes, 4, true, 0);
    if (encoding <= int8 || encoding == fp8) return values(0, codes, low / 8, encoding != int8, 0);
    fields(total, low, high, [&](std::size_t i) {
      return std::to_integer<unsigned>(out_.at(codes + i / block * 4));
    });
  }

  template <class ZeroPoint>
  void fields(std::size_t total, unsigned low, unsigned high, ZeroPoint zero_point) {
    const auto put = [&](std::size_t bit, unsigned field) {
      out_.at(bit / 8) |= static_cast<std::byte>(field << bit % 8);
    };
    for (std::size_t first = 0; first < total; first += 32768) {
      const std::size_t count = std::min<std::size_t>(total - first, 32768);
      if (take_below(2) == 0) {
        verbatim(first * low / 8, count * low / 8);
        verbatim((total * low + first * high) / 8, count * high / 8);
        continue;
      }
      const Numbers bytes = plane(count);
      for (std::size_t i = first; i < first + count; ++i) {
        const unsigned code = (bytes[i - first] + zero_point(i)) % (1U << (low + high));
        put(i * low, code % (1U << low));
        if (high > 0) put(total * low + i * high, code >> low);
      }
    }
  }

  std::span<const std::byte>& in_;
  std::vector<std::byte> out_;
};

}  // namespace

std::vector<std::byte> read_frame(std::span<const std::byte>& bytes, std::size_t size) {
  return FrameReader(bytes, size).read();
}

}  // namespace qccl::oracle
