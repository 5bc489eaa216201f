// Catch2 2 is a header whose implementation must be compiled once.
#define CATCH_CONFIG_RUNNER
#include "support/session.hpp"
#include "support/catch.hpp"

int qccl::test::run_tests(int argc, char** argv) {
  Catch::Session session;
  // Catch2 3 would shuffle the cases differently on each rank of an MPI program.
  session.configData().runOrder = decltype(session.configData().runOrder){};
  return session.run(argc, argv);
}
