target_sources(qccl PRIVATE aliasing.cpp check.cpp names.cpp view.cpp)
