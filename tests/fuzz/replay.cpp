// Runs a fuzz target without libFuzzer: on its seeds, and on cut and damaged copies of them.

#include <algorithm>
#include <cstddef>
#include <random>

#include "target.hpp"

int main() {
  using namespace qccl::fuzz;
  constexpr std::size_t variants = 3000;
  const std::vector<std::string> valid = seeds();
  for (const std::string& seed : valid) require(check(seed), "a seed is accepted");

  std::mt19937 random(1);
  std::size_t refused = 0;
  for (std::size_t i = 0; i < variants; ++i) {
    const std::string& seed = valid[i % valid.size()];
    // Headers come first, so half of the changes stay near the start.
    const std::size_t at = random() % std::min<std::size_t>(seed.size(), random() % 2 ? 256 : -1);
    const bool cut = random() % 8 == 0;
    // It has no spare capacity, so that a sanitizer sees any read past its end.
    std::vector<char> input(seed.data(), seed.data() + (cut ? at : seed.size()));
    if (!cut)
      input[at] = static_cast<char>(random() % 2 ? random() : input[at] ^ 1 << random() % 8);
    refused += check({input.data(), input.size()}) ? 0 : 1;
  }
  std::printf("%zu seeds; %zu of %zu variants refused\n", valid.size(), refused, variants);
  require(refused > 0, "some damage is noticed");
}
