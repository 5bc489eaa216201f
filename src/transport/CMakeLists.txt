target_sources(qccl PRIVATE alarm.cpp gloo_mesh.cpp local.cpp liveness.cpp transport.cpp
  shm/heap.cpp shm/host.cpp shm/peer.cpp shm/rendezvous.cpp shm/segment.cpp shm/system.cpp
  shm/transport.cpp)

if(QCCL_HAS_MPI)
  qccl_add_component(mpi mpi.cpp mpi_comm.cpp ABOVE qccl LINKS MPI::MPI_CXX)
endif()

if(QCCL_HAS_GLOO)
  qccl_add_component(gloo
    gloo/context.cpp gloo/io_thread.cpp gloo/sigpipe.cpp gloo/transport.cpp
    ABOVE qccl LINKS gloo)
endif()
