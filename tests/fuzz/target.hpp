#pragma once

// A fuzz target defines `seeds` and `check`. libfuzzer.cpp or replay.cpp makes a program of it.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "qccl/error.hpp"

namespace qccl::fuzz {

/// Valid inputs. The code under test writes them where it can, so they keep up with its formats.
std::vector<std::string> seeds();

/// Returns whether the input was accepted. Ends the program if it breaks a property.
bool check(std::string_view input);

inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "Broken property: %s\n", property);
  std::abort();
}

/// Whether `parse` returns. It may throw nothing but an ArgumentError.
template <class Parse>
bool accepts(Parse parse) {
  try {
    parse();
    return true;
  } catch (const ArgumentError& error) {
    require(*error.what() != '\0', "an error has a message");
    return false;
  }
}

}  // namespace qccl::fuzz
