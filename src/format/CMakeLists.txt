target_sources(qccl PRIVATE format.cpp)
