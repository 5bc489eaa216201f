target_sources(qccl PRIVATE layout.cpp parameters.cpp quantize.cpp device_stream.cpp)
