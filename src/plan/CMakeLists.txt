target_sources(qccl PRIVATE
  plan.cpp)
