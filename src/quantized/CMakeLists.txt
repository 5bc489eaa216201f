target_sources(qccl PRIVATE layout.cpp parameters.cpp quantize.cpp site.cpp)
