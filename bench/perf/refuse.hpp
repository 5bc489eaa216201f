#pragma once

#include <fmt/core.h>

#include <utility>

#include "qccl/error.hpp"

namespace qccl::perf {

/// Throws an ArgumentError. Every rank must do the same, or do it inside World::together.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw ArgumentError(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace qccl::perf
