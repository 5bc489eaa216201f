// The CUDA kernels' own source, run on the host, writes the CPU codec's bytes.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "cuda/codec/arguments.hpp"
#include "cuda_codec/emulated_codec.hpp"
#include "cuda_codec/functions.hpp"
#include "format/layout.hpp"
#include "pack/pack.hpp"
#include "quantized/quantize.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

using namespace detail;

TEST_CASE("the emulated kernels write the CPU codec's bytes") {
  const auto codec = emulated_cuda_codec();
  for (const Comparison& comparison : comparisons) {
    for (unsigned seed = 1; seed <= 25; ++seed) {
      CAPTURE(comparison.name, seed);
      Dice dice(seed);
      CHECK_NOTHROW(comparison.run({*codec}, dice));
    }
  }
}

TEST_CASE("the public functions give the host's results on the emulated kernels") {
  const auto codec = emulated_cuda_codec();
  const DeviceStream on{.codec = *codec, .device = Device::cuda, .chunk = 1000};
  const Functions functions{
      std::bind_front(detail::quantize, on),
      std::bind_front(detail::calibrate, on),
      std::bind_front(detail::quantize_into, on),
      std::bind_front(detail::dequantize, on),
      [&](const auto& tensors, auto buffer) { return pack(on, tensors.views(), buffer); },
      std::bind_front(detail::unpack, on)};
  Dice dice(GENERATE(1, 2, 3));
  CHECK_NOTHROW(compare_functions({*codec}, functions, dice));
}

TEST_CASE("the kernels refuse what the CPU codec refuses") {
  const auto codec = emulated_cuda_codec();
  CHECK_THROWS_WITH(codec->fuse(exact, DType::float32, {}, {}), ContainsSubstring("exact"));
  CHECK_THROWS_WITH(codec->fuse(int8, DType::float64, {}, {}), ContainsSubstring("float64"));
  CHECK_THROWS_WITH(codec->reduce(DType::byte, Op::sum, {}, nullptr, 1, {}),
                    ContainsSubstring("byte"));
  CHECK_THROWS_WITH(codec->reduce(DType::boolean, Op::avg, {}, nullptr, 1, {}),
                    ContainsSubstring("AVG"));
}

/// Address space of which only the parts that are opened can be touched.
class Sparse {
 public:
  explicit Sparse(std::size_t size)
      : size_(size),
        data_(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    REQUIRE(data_ != MAP_FAILED);
  }
  Sparse(const Sparse&) = delete;
  ~Sparse() { munmap(data_, size_); }

  std::byte* data() const { return static_cast<std::byte*>(data_); }

  std::span<std::byte> open(std::size_t first, std::size_t size) const {
    const std::size_t lead = first % (std::size_t{1} << 16);  // Covers any size of page.
    REQUIRE(mprotect(data() + first - lead, lead + size, PROT_READ | PROT_WRITE) == 0);
    return {data() + first, size};
  }

 private:
  std::size_t size_;
  void* data_;
};

/// A huge array of which the last `tail` elements exist.
struct Huge : Sparse {
  Huge(DType dtype, std::size_t count, std::size_t tail)
      : Sparse(bytes_of(dtype, count)),
        end(open(bytes_of(dtype, count - tail), bytes_of(dtype, tail))) {}
  Huge(DType dtype, std::size_t count, std::size_t tail, const Bytes& contents)
      : Huge(dtype, count, tail) {
    std::ranges::copy(contents, end.begin());
  }

  Bytes contents() const { return {end.begin(), end.end()}; }

  std::span<std::byte> end;
};

/// The values of the last two thread blocks.
constexpr std::size_t tail = gpu::tile_threads * gpu::lane_values + 1001;

std::size_t huge_count() { return (std::size_t{1} << GENERATE(31, 32, 34)) + tail; }

TEST_CASE("the kernels of the lossy formats index past 2^31 and 2^32") {
  const std::size_t count = huge_count();
  const auto last = emulated_cuda_codec(2);
  Dice dice(1);
  for (Format format : formats()) {
    format.block = 64;
    const DType dtype = dice.pick(value_dtypes);
    CAPTURE(count, to_string(format), to_string(dtype));
    const Bytes input = dice.values(dtype, tail, true);

    // Encodes, decodes, then sums the decoded values and their encoded form with feedback.
    const auto run = [&](Codec& codec, std::size_t size, const std::byte* from, std::byte* wire,
                         std::byte* to, std::byte* residual) {
      const std::array<Term, 3> terms{{{from}, {wire, true}, {to}}};
      const std::span all(terms);
      for (const FusedStep& step :
           {FusedStep{size, all.first(1), 1, wire},
            FusedStep{size, all.subspan(1, 1), 1, nullptr, to},
            FusedStep{size, all.last(2), 3, wire, to, reinterpret_cast<float*>(residual)}}) {
        codec.fuse(format, dtype, {&step, 1}, {});
      }
    };
    Bytes wire(encoded_bytes(format, tail));
    Bytes output(input.size());
    Bytes residual(tail * sizeof(float));
    run(*cpu_codec(), tail, input.data(), wire.data(), output.data(), residual.data());

    // Each plane of the encoded form has its own end.
    const Sparse huge_wire(encoded_bytes(format, count));
    const FormatRow row = row_of(format.encoding);
    const auto octets = static_cast<std::size_t>(format.block) / 8;
    std::vector<std::span<std::byte>> planes;
    std::size_t end = 0;
    for (const std::size_t bytes :
         {row.low_bits * octets, row.high_bits * octets, row.header_bytes}) {
      end += bytes * block_count(format, count);
      const std::size_t size = bytes * block_count(format, tail);
      planes.push_back(huge_wire.open(end - size, size));
    }
    const Huge huge_input(dtype, count, tail, input);
    const Huge huge_output(dtype, count, tail);
    const Huge huge_residual(DType::float32, count, tail);
    run(*last, count, huge_input.data(), huge_wire.data(), huge_output.data(),
        huge_residual.data());

    Bytes ends;
    for (const auto plane : planes) ends.insert(ends.end(), plane.begin(), plane.end());
    CHECK((ends == wire));
    CHECK((huge_output.contents() == output));
    CHECK((huge_residual.contents() == residual));
  }
}

TEST_CASE("the kernels of quantized tensors index past 2^31 and 2^32") {
  const std::size_t count = huge_count();
  const std::size_t run = GENERATE(3, 640);
  const DType dtype = GENERATE(DType::int8, DType::uint4);
  Dice dice(2);
  const Bytes input = dice.values(DType::float32, tail, false);
  std::array scales{0.5F, 0.01F, 3.0F, 0.2F, 1.0F, 0.03F, 7.0F};

  const auto round_trip = [&](Codec& codec, std::size_t size, const std::byte* from,
                              std::byte* data, std::byte* to) {
    const Codes codes{.data = data,
                      .scale = reinterpret_cast<std::byte*>(scales.data()),
                      .dtype = dtype,
                      .grouping = Grouping::in_turn(run, scales.size()),
                      .phase = count - size};
    std::array<Reach, 7> reach{};
    codec.observe(DType::float32, from, codes, reach.data(), size, {});
    codec.quantize(DType::float32, from, codes, size, {});
    codec.dequantize({&codes, 1}, 1, DType::float16, to, size, {});
    return std::bit_cast<std::array<std::uint64_t, 7>>(reach);
  };
  Bytes codes(bytes_of(dtype, tail));
  Bytes output(bytes_of(DType::float16, tail));
  const Huge huge_input(DType::float32, count, tail, input);
  const Huge huge_codes(dtype, count, tail);
  const Huge huge_output(DType::float16, count, tail);
  CHECK(round_trip(*emulated_cuda_codec(2), count, huge_input.data(), huge_codes.data(),
                   huge_output.data()) ==
        round_trip(*cpu_codec(), tail, input.data(), codes.data(), output.data()));
  CHECK((huge_codes.contents() == codes));
  CHECK((huge_output.contents() == output));
}

TEST_CASE("reduce and gather index past 2^31 and 2^32") {
  const std::size_t count = huge_count();
  Dice dice(3);
  const Bytes input = dice.bytes(tail);
  const Huge from(DType::uint8, count, tail, input);

  const Huge sum(DType::uint8, count, tail);
  const std::array<const std::byte*, 2> terms{from.data(), from.data()};
  emulated_cuda_codec(2)->reduce(DType::uint8, Op::sum, terms, sum.data(), count, {});
  Bytes doubled = input;
  for (std::byte& byte : doubled) byte <<= 1;
  CHECK((sum.contents() == doubled));

  // The same row over and over, backwards. A thread block moves 1,024 of these single bytes.
  constexpr std::int64_t row = 999;
  const Strided view{
      from.data() + count - 1, 1, 2, {row, static_cast<std::int64_t>(count)}, {-1, 0}};
  const Huge flat(DType::uint8, count, tail);
  emulated_cuda_codec(5)->gather(view, 0, count, flat.data(), {});
  Bytes expected(tail);
  for (std::size_t i = 0; i < tail; ++i) expected[i] = input[tail - 1 - (count - tail + i) % row];
  CHECK((flat.contents() == expected));
}

}  // namespace
}  // namespace qccl::test
