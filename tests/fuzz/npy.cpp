// The .npy files that qccl-perf reads.

#include "perf/npy.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>
#include <optional>

#include "support/allocations.hpp"
#include "target.hpp"

namespace qccl::fuzz {
namespace {

/// All values of a file with these contents, if it is valid.
std::optional<std::vector<double>> read(std::string_view contents) {
  static const int file = memfd_create("fuzz.npy", 0);
  require(ftruncate(file, 0) == 0 &&
              pwrite(file, contents.data(), contents.size(), 0) == std::ssize(contents),
          "the scratch file can be written");
  std::optional<perf::NpyFile> npy;
  take_allocated_bytes();
  accepts([&] { npy.emplace("/proc/self/fd/" + std::to_string(file)); });
  require(take_allocated_bytes() <= 8192 + 32 * contents.size(),
          "memory follows the file's size, not its claims");
  if (!npy) return {};
  require(
      npy->rows() > 0 && npy->columns() > 0 && npy->columns() <= contents.size() / 2 / npy->rows(),
      "the file has room for its values");
  std::vector<double> values;
  for (std::size_t row = 0; row < npy->rows(); ++row) {
    std::ranges::copy(npy->row(row, SIZE_MAX), std::back_inserter(values));
  }
  require(values.size() == npy->rows() * npy->columns(), "rows are whole");
  return values;
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (const std::string name :
       {"big8", "cube_fortran", "little2", "scalar", "vector", "version2", "version3"}) {
    std::ifstream in(QCCL_PERF_DATA "/" + name + ".npy", std::ios::binary);
    all.emplace_back(std::istreambuf_iterator(in), std::istreambuf_iterator<char>());
  }
  return all;
}

bool check(std::string_view input) {
  const auto values = read(input);
  if (!values) return false;
  // Sanitizers do not watch a mapped file, in which a read past the end finds zeros.
  const auto padded = read(std::string(input).append(4096, 'x'));
  require(padded && padded->size() == values->size() &&
              std::memcmp(padded->data(), values->data(), values->size() * sizeof(double)) == 0,
          "no value comes from past the end of the file");
  return true;
}

}  // namespace qccl::fuzz
