#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <locale>
#include <optional>
#include <string>
#include <string_view>

#include "support/text.hpp"

namespace qccl::detail {

/// Empty if the variable is not set.
inline std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

/// An environment variable that turns something on or off. It takes 1, true, on or yes, and 0,
/// false, off or no, in any letter case. Unset or empty, it has its default.
class Switch {
 public:
  constexpr Switch(const char* name, bool by_default) : name_(name), by_default_(by_default) {}

  /// Throws ArgumentError for any other value. This is apart from `on`, so that it can be called
  /// where one rank's error reaches all.
  void check() const {
    if (!chosen() && !text().empty()) {
      reject(name_, " is '", text(), "': expected 1, true, on or yes, or 0, false, off or no");
    }
  }

  bool on() const { return chosen().value_or(by_default_); }

  /// Nothing unless it says on or off.
  std::optional<bool> chosen() const {
    std::string word = text();
    for (char& letter : word) letter = std::tolower(letter, std::locale::classic());
    const auto among = [&](std::array<std::string_view, 4> words) {
      return std::ranges::find(words, word) != words.end();
    };
    if (among({"1", "true", "on", "yes"})) return true;
    if (among({"0", "false", "off", "no"})) return false;
    return std::nullopt;
  }

 private:
  std::string text() const { return std::string(environment(name_)); }

  const char* name_;
  bool by_default_;
};

inline constexpr Switch log_switch{"QCCL_LOG", false};
/// It has no default: unset, qccl decides call by call.
inline constexpr Switch lossless_switch{"QCCL_LOSSLESS", false};
inline constexpr Switch shm_switch{"QCCL_SHM", true};

}  // namespace qccl::detail
