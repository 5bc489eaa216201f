#pragma once

#include <locale>
#include <sstream>
#include <string>
#include <string_view>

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

/// Runs the body of a public function, and starts its argument errors with the function's name.
template <class Body>
auto in_call(std::string_view function, Body body) {
  try {
    return body();
  } catch (const ArgumentError& error) {
    reject(function, ": ", error.what());
  }
}

/// Throws a TransportError whose message is the arguments.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_transport(const Parts&... parts) {
  throw TransportError(concat(parts...));
}

}  // namespace qccl::detail
