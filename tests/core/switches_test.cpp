#include "support/switches.hpp"

#include <cstdlib>

#include "support/catch.hpp"

namespace qccl::test {
namespace {

constexpr const char* name = "QCCL_TEST_SWITCH";

void set(const char* value) { setenv(name, value, 1); }  // NOLINT(concurrency-mt-unsafe)

TEST_CASE("a switch is read as people write it") {
  const bool by_default = GENERATE(false, true);
  const detail::Switch toggle(name, by_default);
  const auto reading = [&](const char* value) {
    set(value);
    toggle.check();
    return toggle.on();
  };
  for (const char* value : {"1", "true", "True", "ON", "yes"}) CHECK(reading(value));
  for (const char* value : {"0", "false", "FALSE", "off", "No"}) CHECK_FALSE(reading(value));
  CHECK(reading("") == by_default);
  CHECK_THROWS_WITH(reading("Maybe"), ContainsSubstring("QCCL_TEST_SWITCH is 'Maybe': expected 1"));
}

}  // namespace
}  // namespace qccl::test
