target_sources(qccl PRIVATE
  arguments.cpp
  communicator.cpp
  connect.cpp
  control.cpp
  exactness.cpp
  feedback.cpp
  gpu_model.cpp
  link.cpp
  plain.cpp
  quantized_arguments.cpp
  quantized_move.cpp
  quantized_reduce.cpp
  request.cpp
  routes.cpp)
