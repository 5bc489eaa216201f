target_sources(qccl PRIVATE
  calibration.cpp device_stream.cpp layout.cpp parameters.cpp quantize.cpp rows.cpp walk.cpp)
