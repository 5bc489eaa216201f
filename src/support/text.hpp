#pragma once

#include <locale>
#include <sstream>
#include <string>

#include "qccl/error.hpp"

namespace qccl::detail {

/// The arguments, printed one after another.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

/// Throws an ArgumentError whose message is the arguments.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void reject(const Parts&... parts) {
  throw ArgumentError(concat(parts...));
}

}  // namespace qccl::detail
