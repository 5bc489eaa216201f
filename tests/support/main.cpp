#include "support/session.hpp"

int main(int argc, char** argv) { return qccl::test::run_tests(argc, argv); }
