#pragma once

namespace qccl::test {

/// Runs the Catch2 tests that the command line selects, and returns the exit status.
int run_tests(int argc, char** argv);

}  // namespace qccl::test
