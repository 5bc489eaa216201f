target_sources(qccl PRIVATE cpu_kernels.cpp layout.cpp observe.cpp parameters.cpp quantize.cpp
                            site.cpp stages.cpp)
