qccl_test(core_tests
  feedback_test.cpp framing_test.cpp
  long_link_test.cpp
  overlap_test.cpp
  permuted_test.cpp
  plan_test.cpp
  staging_test.cpp
  switches_test.cpp)
