#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace qccl::test {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

/// Runs a command to its end, with no shell.
Outcome run(const Words& command);

/// `launcher`, qccl-perf, and `flags` split at spaces.
Words perf_command(const std::string& flags, const Words& launcher = {});

/// Runs one round of a qccl-perf command, requires that it finds nothing wrong, and returns its
/// JSON.
Json report_of(Words command);

/// Requires that a command fails, and that qccl-perf says why in one line which contains `cause`.
void require_refusal(const Words& command, const std::string& cause);

}  // namespace qccl::test
