// libFuzzer's entry points.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>

#include "target.hpp"

/// Writes the seeds into each corpus directory on the command line.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const std::filesystem::path corpus : std::span(*argv + 1, *argv + *argc)) {
    if (!is_directory(corpus)) continue;
    int number = 0;
    for (const std::string& seed : qccl::fuzz::seeds()) {
      std::ofstream(corpus / ("seed-" + std::to_string(number++)), std::ios::binary) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  qccl::fuzz::check({reinterpret_cast<const char*>(data), size});
  return 0;
}
