target_sources(qccl PRIVATE layout.cpp parameters.cpp site.cpp)
