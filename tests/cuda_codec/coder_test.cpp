// The coder that a new family gets, which those of today all override.

#include "cuda/codec/coder.hpp"

#include "codec/visit.hpp"
#include "support/catch.hpp"
#include "twins.hpp"

namespace qccl::detail::gpu {
namespace {

template <Encoding encoding>
void compare_coders(test::Dice& dice) {
  using S = Slice<common_piece, 2>;
  Values<S> x;
  for (float& value : x) value = static_cast<float>(dice.below(2001)) / 7 - 100;
  const Extremes extremes = extremes_of(x);
  const Calibration block = scalar::calibrate_block<encoding>(extremes.below, extremes.above);
  SliceCodes<encoding, S> plain{};
  SliceCodes<encoding, S> fast{};
  PlainCoder<encoding, S>::encode(x, block, true, plain);
  Coder<encoding, S>::encode(x, block, true, fast);
  for (int k = 0; k < S::size; k += 4) REQUIRE(plain.bytes(k) == fast.bytes(k));
  REQUIRE(PlainCoder<encoding, S>::decode(plain, block.header) ==
          Coder<encoding, S>::decode(fast, block.header));
}

TEST_CASE("the plain coder agrees with each override") {
  test::Dice dice(1);
  for (const Format format : formats()) {
    INFO(to_string(format));
    visit_lossy(format.encoding, [&]<class E>(E) {
      if constexpr (Constants<E::value>::scaled && Constants<E::value>::code_bits <= 8) {
        for (int trial = 0; trial < 20; ++trial) compare_coders<E::value>(dice);
      }
    });
  }
}

}  // namespace
}  // namespace qccl::detail::gpu
