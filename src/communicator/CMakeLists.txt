target_sources(qccl PRIVATE
  arguments.cpp
  arrange.cpp
  communicator.cpp
  connect.cpp
  control.cpp
  dense.cpp
  equalized.cpp
  exactness.cpp
  feedback.cpp
  gpu_model.cpp
  link_speed.cpp
  quantized_arguments.cpp
  quantized_move.cpp
  quantized_reduce.cpp
  request.cpp
  routes.cpp)
