target_sources(qccl_cuda PRIVATE gpu.cpp staged.cpp stream.cpp)

if(QCCL_HAS_NCCL)
  qccl_add_component(nccl
    nccl/ballot_box.cpp nccl/clique.cpp nccl/connect.cpp nccl/session.cpp nccl/transport.cpp
    nccl/watchdog.cpp nccl/wires.cpp
    ABOVE qccl_cuda LINKS NCCL::NCCL)
  target_include_directories(qccl_nccl PRIVATE ${PROJECT_SOURCE_DIR})
endif()
