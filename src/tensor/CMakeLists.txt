target_sources(qccl PRIVATE names.cpp view.cpp)
