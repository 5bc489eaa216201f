# One file that can be preloaded from anywhere, so it holds its own copy of qccl.
add_library(qccl_pmpi SHARED call.cpp collectives.cpp connections.cpp datatypes.cpp)
target_include_directories(qccl_pmpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(qccl_pmpi PRIVATE qccl::mpi)
qccl_export_only(qccl_pmpi ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS qccl_pmpi COMPONENT mpi)
