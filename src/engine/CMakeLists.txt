target_sources(qccl PRIVATE
  agreement.cpp
  buffer.cpp
  counters.cpp
  descriptor.cpp
  engine.cpp
  executor.cpp
  fabric.cpp
  gossip.cpp
  lane.cpp
  native.cpp
  pace.cpp
  plain_payload.cpp
  quantized_payload.cpp
  queue.cpp
  slots.cpp
  tally.cpp)
