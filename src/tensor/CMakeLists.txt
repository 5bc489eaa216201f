target_sources(qccl PRIVATE check.cpp names.cpp view.cpp)
