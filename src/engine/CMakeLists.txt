target_sources(qccl PRIVATE
  agreement.cpp
  bruck.cpp
  buffer.cpp
  call_context.cpp
  counters.cpp
  dense_payload.cpp
  engine.cpp
  executor.cpp
  native.cpp
  pipeline_shape.cpp
  quantized_payload.cpp
  queue.cpp
  shared_transport.cpp
  slots.cpp
  team.cpp)
