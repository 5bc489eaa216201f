// Frames of the lossless codec. An input is the size of the contents, in two bytes, and a frame.

#include "lossless/frame.hpp"

#include <algorithm>
#include <stdexcept>

#include "qccl/encode.hpp"
#include "support/lossless_oracle.hpp"
#include "support/tensors.hpp"
#include "target.hpp"

namespace qccl::fuzz {
namespace {

using namespace detail::lossless;
using Bytes = std::vector<std::byte>;

Bytes frame_of(std::span<const std::byte> bytes, Content content) {
  Bytes frame(frame_bound(bytes.size()));
  frame.resize(compress(bytes, content, frame.data()));
  return frame;
}

std::string seed(const Bytes& bytes, Content content) {
  const Bytes frame = frame_of(bytes, content);
  return std::string{static_cast<char>(bytes.size()), static_cast<char>(bytes.size() >> 8)}.append(
      reinterpret_cast<const char*>(frame.data()), frame.size());
}

void check_round_trip(std::span<const std::byte> bytes, Content content) {
  const Bytes frame = frame_of(bytes, content);
  Bytes again(bytes.size());
  Reader in(frame);
  decompress(in, again);
  require(std::ranges::equal(again, bytes) && in.left() == 0, "any bytes come back whole");
}

}  // namespace

std::vector<std::string> seeds() {
  std::mt19937 random(1);
  std::vector<float> values = test::autocast_gradients(600, random);
  std::vector<std::string> seeds{
      seed(test::bytes_in(values), Content::of(DType::float32)),
      seed(test::bytes_in(test::top_halves(values)), Content::of(DType::bfloat16))};
  for (const Format format : formats())
    seeds.push_back(seed(encode(values, format), Content::of(format)));
  seeds.push_back(seed(encode(values, int4), Content::of(DType::uint4)));
  for (float& x : values) x /= 3;
  seeds.push_back(seed(test::bytes_in(values), Content::of(DType::float32, 3)));
  std::vector<std::uint64_t> sparse(2100);
  for (std::size_t i = 0; i < sparse.size(); i += 301) sparse[i] = i;
  seeds.push_back(seed(test::bytes_in(sparse), Content::of(DType::uint64)));
  return seeds;
}

bool check(std::string_view input) {
  Reader in(std::as_bytes(std::span(input)));
  if (in.left() < sizeof(std::uint16_t) + sizeof(Content)) return false;
  Bytes contents(in.read<std::uint16_t>()), expected;
  const auto content = Reader(in).read<Content>();
  std::span<const std::byte> rest = std::as_bytes(std::span(input)).last(in.left());
  check_round_trip(rest, content);

  bool valid = true;
  try {
    expected = oracle::read_frame(rest, contents.size());
  } catch (const std::out_of_range&) {
    valid = false;
  }
  try {
    decompress(in, contents);
  } catch (const Malformed&) {
    require(!valid, "a frame that the oracle reads is accepted");
    return false;
  }
  require(valid && contents == expected && in.left() == rest.size(), "the oracle reads the same");
  check_round_trip(contents, content);
  return true;
}

}  // namespace qccl::fuzz
