qccl_test(core_tests overlap_test.cpp plan_test.cpp staging_test.cpp)
