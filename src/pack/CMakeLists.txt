target_sources(qccl PRIVATE pack.cpp table.cpp)
