target_sources(qccl PRIVATE descriptor.cpp tally.cpp)
