target_sources(qccl PRIVATE
  plan.cpp
  two_level.cpp)
