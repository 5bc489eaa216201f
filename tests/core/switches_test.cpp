#include "support/switches.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "qccl/communicator.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

// NOLINTNEXTLINE(concurrency-mt-unsafe)
void set(const char* name, const char* value) { setenv(name, value, 1); }

/// Whether a call writes to standard error.
bool logs_with(const char* value) {
  set("QCCL_LOG", value);
  Communicator comm(std::move(local_transports(1)[0]));
  set("QCCL_LOG", "");
  std::FILE* log = std::tmpfile();
  const int original = dup(STDERR_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  comm.barrier();
  const bool wrote = lseek(STDERR_FILENO, 0, SEEK_END) > 0;
  dup2(original, STDERR_FILENO);
  close(original);
  std::fclose(log);
  return wrote;
}

TEST_CASE("QCCL_LOG is a switch") {
  for (const char* value : {"1", "on"}) CHECK(logs_with(value));
  for (const char* value : {"", "0", "false", "off"}) CHECK_FALSE(logs_with(value));
}

TEST_CASE("a switch is read as people write it") {
  constexpr const char* name = "QCCL_TEST_SWITCH";
  const bool by_default = GENERATE(false, true);
  const detail::Switch toggle(name, by_default);
  const auto reading = [&](const char* value) {
    set(name, value);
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
