add_executable(qccl-relay main.cpp socket_owner.cpp)
