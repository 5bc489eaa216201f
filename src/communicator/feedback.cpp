#include "qccl/feedback.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <istream>
#include <ostream>
#include <utility>

#include "communicator/residual.hpp"
#include "support/text.hpp"

namespace qccl {
namespace {

using detail::reject;

static_assert(std::endian::native == std::endian::little, "saved state is little-endian");

constexpr std::array<char, 4> magic{'Q', 'C', 'E', 'F'};
constexpr std::uint32_t version = 1;

struct Header {
  std::array<char, 4> magic;
  std::uint32_t version;
  std::uint64_t count;
  std::uint64_t checksum;
};

/// 64-bit FNV-1a over the values' 32-bit words.
std::uint64_t checksum(const std::vector<float>& values) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const float value : values)
    hash = (hash ^ std::bit_cast<std::uint32_t>(value)) * 0x100000001b3;
  return hash;
}

/// Whether a stream took `operation`. One that has exceptions on reports a failure by throwing.
template <class Operation>
bool succeeds(Operation operation) {
  try {
    return !operation().fail();
  } catch (const std::ios_base::failure&) {
    return false;
  }
}

void read(std::istream& in, void* to, std::size_t bytes) {
  const auto size = static_cast<std::streamsize>(bytes);
  if (!succeeds([&]() -> std::ios& { return in.read(static_cast<char*>(to), size); })) {
    reject("saved error feedback is truncated, or its stream cannot be read");
  }
}

void write(std::ostream& out, const void* from, std::size_t bytes) {
  const auto size = static_cast<std::streamsize>(bytes);
  if (!succeeds(
          [&]() -> std::ios& { return out.write(static_cast<const char*>(from), size).flush(); })) {
    reject("error feedback was not saved: its stream cannot be written");
  }
}

}  // namespace

ErrorFeedback::ErrorFeedback(ErrorFeedback&& other) noexcept { *this = std::move(other); }

ErrorFeedback& ErrorFeedback::operator=(ErrorFeedback&& other) noexcept {
  memory_ = std::exchange(other.memory_, {});
  codec_ = std::exchange(other.codec_, {});
  borrowed_ = std::exchange(other.borrowed_, nullptr);
  count_ = std::exchange(other.count_, 0);
  stream_ = other.stream_;
  return *this;
}

std::vector<float> ErrorFeedback::values() const {
  if (borrowed_ != nullptr) reject("this error feedback is in the caller's memory; read it there");
  std::vector<float> values(count_);
  if (count_ > 0) {
    codec_->copy(memory_.get(), reinterpret_cast<std::byte*>(values.data()), count_ * sizeof(float),
                 {stream_});
    codec_->synchronize(stream_);
  }
  return values;
}

float* detail::Residual::bind(ErrorFeedback& feedback, const std::shared_ptr<detail::Codec>& codec,
                              std::size_t count, Stream stream) {
  if (feedback.borrowed_ != nullptr) return feedback.borrowed_;
  if (count > 0 && (feedback.count_ == 0 || codec != feedback.codec_)) {
    const std::vector<float> old = feedback.values();
    auto memory = codec->allocate(count * sizeof(float));
    if (old.empty()) {
      codec->zero(memory.get(), count * sizeof(float), {stream});
    } else {
      codec->copy(reinterpret_cast<const std::byte*>(old.data()), memory.get(),
                  count * sizeof(float), {stream});
      codec->synchronize(stream);
    }
    feedback.memory_ = std::move(memory);
    feedback.codec_ = codec;
    feedback.count_ = count;
  }
  feedback.stream_ = stream;
  return reinterpret_cast<float*>(feedback.memory_.get());
}

void ErrorFeedback::save(std::ostream& out) const {
  const std::vector<float> residual = values();
  const Header header{magic, version, count_, checksum(residual)};
  write(out, &header, sizeof header);
  write(out, residual.data(), count_ * sizeof(float));
}

ErrorFeedback ErrorFeedback::load(std::istream& in) {
  Header header{};
  read(in, &header, sizeof header);
  if (header.magic != magic)
    reject("this is not saved error feedback: it does not start with QCEF");
  if (header.version != version) {
    reject("saved error feedback has version ", header.version, ", and this qccl reads version ",
           version);
  }
  // Memory follows what the stream really holds, not what its header claims.
  std::vector<float> residual;
  while (residual.size() < header.count) {
    const std::size_t have = residual.size();
    const std::size_t more = std::min<std::size_t>(header.count - have, 1 << 16);
    residual.resize(have + more);
    read(in, residual.data() + have, more * sizeof(float));
  }
  if (checksum(residual) != header.checksum ||
      !std::all_of(residual.begin(), residual.end(), [](float x) { return std::isfinite(x); })) {
    reject(
        "saved error feedback is damaged: its values do not match its checksum, or are not finite");
  }
  ErrorFeedback feedback;
  std::copy(residual.begin(), residual.end(),
            detail::Residual::bind(feedback, detail::cpu_codec(), residual.size(), nullptr));
  return feedback;
}

}  // namespace qccl
