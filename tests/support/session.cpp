// Catch2 2 is a header whose implementation must be compiled once.
#define CATCH_CONFIG_RUNNER
#include "support/session.hpp"
#include "support/catch.hpp"

int qccl::test::run_tests(int argc, char** argv) { return Catch::Session().run(argc, argv); }
