target_sources(qccl PRIVATE
  arithmetic.cpp cpu_codec.cpp decode.cpp encode.cpp functions.cpp fuse.cpp reduce.cpp stream.cpp
  strided.cpp transpose.cpp window.cpp
  equalize.cpp
  codes/convert.cpp codes/loader.cpp codes/observe.cpp codes/parameters.cpp codes/stages.cpp)
