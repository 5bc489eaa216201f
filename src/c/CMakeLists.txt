target_sources(qccl PRIVATE
  collectives.cpp convert.cpp functions.cpp objects.cpp quantized_collectives.cpp)

foreach(component mpi gloo)
  if(TARGET qccl_${component})
    target_sources(qccl_${component} PRIVATE ${component}.cpp)
  endif()
endforeach()
