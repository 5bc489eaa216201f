target_sources(qccl PRIVATE cascade.cpp frame.cpp kernels.cpp plane.cpp sections.cpp)
