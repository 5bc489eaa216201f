// copy, zero, gather and scatter.

#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include "harness.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

using detail::Strided;

TEST_CASE("copy and zero write their range and nothing else", "[copy]") {
  std::mt19937 random(1);
  for_each_target([&] {
    for (const std::size_t size : {0, 1, 63, 64, 65, 4096, 4099, 4159, 4160}) {
      for (const std::size_t offset : {0, 1, 16, 63}) {
        const Bytes bytes = random_bytes(size, random);
        Guarded from(bytes, random());
        for (const bool streaming : {false, true}) {
          Guarded to(Bytes(size, std::byte{1}), offset);
          codec().copy(from.data(), to.data(), size, {.streaming = streaming});
          REQUIRE(difference(to.contents(), bytes) == "none");
          codec().zero(to.data(), size, {.streaming = streaming});
          REQUIRE(difference(to.contents(), Bytes(size)) == "none");
        }
      }
    }
  });
}

TEST_CASE("copy is right between ranges that lie almost alike in their pages", "[copy]") {
  constexpr std::size_t page = 4096, size = 3001;
  std::mt19937 random(2);
  for_each_target([&] {
    for (const std::size_t ahead : {1, 16, 31}) {
      Bytes memory = random_bytes(2 * page, random), expected = memory;
      std::copy_n(memory.data(), size, expected.data() + page + ahead);
      codec().copy(memory.data(), memory.data() + page + ahead, size, {});
      REQUIRE(difference(memory, expected) == "none");
    }
  });
}

/// Where a view's i-th byte is.
std::byte* address_of(const Strided& view, std::size_t i) {
  std::byte* address = view.data + i % view.run;
  auto rest = static_cast<std::int64_t>(i / view.run);
  for (int dim = 0; dim < view.dims; rest /= view.shape[dim++]) {
    address += rest % view.shape[dim] * view.strides[dim];
  }
  return address;
}

void move_random_ranges(std::mt19937& random) {
  for (int trial = 0; trial < 1500; ++trial) {
    // Half are dense and large enough to be transposed in tiles.
    const bool dense = trial % 2 == 1;
    // Dimensions in any order and direction, with gaps, so that no two elements overlap.
    Strided view{
        .run = std::array<std::size_t, 7>{1, 2, 4, 8, 3, 12, 100}[random() % (dense ? 5 : 7)],
        .dims = static_cast<int>(random() % 4)};
    std::array order{0, 1, 2};
    std::shuffle(order.begin(), order.begin() + view.dims, random);
    std::size_t size = view.run;
    std::size_t extent = view.run;
    std::size_t origin = 0;
    for (const int dim : std::span(order).first(static_cast<std::size_t>(view.dims))) {
      const std::size_t length = 1 + random() % (!dense ? 6 : view.dims < 3 ? 140 : 24);
      const std::size_t stride = extent + (dense ? 0 : random() % 3);
      const bool reversed = random() % 4 == 0;
      view.shape[dim] = static_cast<std::int64_t>(length);
      view.strides[dim] = static_cast<std::int64_t>(reversed ? -stride : stride);
      origin += reversed ? (length - 1) * stride : 0;
      size *= length;
      extent = length * stride;
    }
    Bytes expected = random_bytes(extent, random);
    Guarded memory(expected, random());
    view.data = memory.data() + origin;
    const std::size_t first = trial % 5 == 0 ? 0 : random() % size;
    const std::size_t bytes = trial % 5 == 0 ? size : random() % (size - first + 1);
    CAPTURE(trial, view.run, view.dims, first, bytes);

    const Bytes fresh = random_bytes(bytes, random);
    Bytes old(bytes);
    for (std::size_t i = 0; i < bytes; ++i) {
      std::swap(old[i] = fresh[i],
                *(expected.data() + (address_of(view, first + i) - memory.data())));
    }
    Guarded gathered(fresh, random());
    codec().gather(view, first, bytes, gathered.data(), {});
    REQUIRE(difference(gathered.contents(), old) == "none");
    codec().scatter(fresh.data(), view, first, bytes, {});
    REQUIRE(difference(memory.contents(), expected) == "none");
  }
}

TEST_CASE("gather and scatter move any range of any view", "[copy]") {
  std::mt19937 random(2);
  for_each_target([&] { move_random_ranges(random); });
}

TEST_CASE("gather and scatter reach past 2^32", "[copy]") {
  // Only the pages that are touched take memory.
  constexpr std::size_t size = std::size_t{9} << 30;
  void* const pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  const std::shared_ptr<void> owner(pages, [](void* memory) { munmap(memory, size); });
  const Strided view{static_cast<std::byte*>(pages), 1, 1, {size / 2}, {2}};
  const std::size_t first = (std::size_t{1} << 32) - 1;
  const Bytes markers{std::byte{1}, std::byte{2}, std::byte{3}};
  codec().scatter(markers.data(), view, first, 3, {});
  CHECK(view.data[2 * (first + 2)] == markers[2]);
  Bytes back(3);
  codec().gather(view, first, 3, back.data(), {});
  CHECK(difference(back, markers) == "none");
}

}  // namespace
}  // namespace qccl::test
