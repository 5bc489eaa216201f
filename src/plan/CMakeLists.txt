target_sources(qccl PRIVATE
  plan.cpp compose.cpp
  two_level.cpp)
