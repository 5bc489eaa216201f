# The headers and the files that find_package and pkg-config read. Libraries install themselves.
include(CMakePackageConfigHelpers)

set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/qccl)
configure_package_config_file(cmake/qccl-config.cmake.in qccl-config.cmake
  INSTALL_DESTINATION ${destination} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(qccl-config-version.cmake COMPATIBILITY SameMinorVersion)

install(FILES ${PROJECT_BINARY_DIR}/qccl-config.cmake ${PROJECT_BINARY_DIR}/qccl-config-version.cmake
  cmake/FindNCCL.cmake DESTINATION ${destination} COMPONENT qccl)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT qccl)
install(FILES LICENSE TYPE DOC COMPONENT qccl)

# qccl_pkg_config(COMPONENT DESCRIPTION [REQUIRES name] [INCLUDES ...] [CFLAGS ...] [LIBS ...])
#
# Its paths are relative to the file, so an installation can move. The libraries of other projects
# are those that this build found: a program must use the very MPI that qccl was compiled for.
function(qccl_pkg_config component description)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" REQUIRES "INCLUDES;CFLAGS;LIBS")
  set(name qccl)
  if(NOT component STREQUAL qccl)
    string(APPEND name -${component})
  endif()
  string(REPLACE - _ library ${name})
  file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(TRANSFORM arg_INCLUDES PREPEND -I)
  string(JOIN " " cflags ${arg_INCLUDES} ${arg_CFLAGS})
  string(JOIN " " libs -l${library} ${arg_LIBS})
  file(READ ${PROJECT_SOURCE_DIR}/cmake/qccl.pc.in template)
  string(CONFIGURE "${template}" text @ONLY)
  file(GENERATE OUTPUT ${name}.pc CONTENT "${text}")
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ${component})
endfunction()

# The run path lets a program start wherever qccl is installed.
qccl_pkg_config(qccl "${PROJECT_DESCRIPTION}"
  INCLUDES [[${includedir}]] LIBS [[-Wl,-rpath,${libdir}]])
if(QCCL_HAS_MPI)
  list(TRANSFORM MPI_CXX_COMPILE_DEFINITIONS PREPEND -D OUTPUT_VARIABLE mpi_definitions)
  # Those definitions leave out MPI's C++ bindings, so their library is not needed.
  set(mpi_libraries ${MPI_CXX_LIBRARIES})
  list(FILTER mpi_libraries EXCLUDE REGEX "libmpi_?cxx")
  qccl_pkg_config(mpi "qccl over MPI" REQUIRES qccl INCLUDES ${MPI_CXX_INCLUDE_DIRS}
    CFLAGS ${mpi_definitions} LIBS ${MPI_CXX_LINK_FLAGS} ${mpi_libraries})
endif()
if(QCCL_HAS_GLOO)
  qccl_pkg_config(gloo "qccl over Gloo" REQUIRES qccl
    INCLUDES ${GLOO_INCLUDE_DIRS} LIBS $<TARGET_LINKER_FILE:gloo>)
endif()
if(QCCL_HAS_CUDA)
  qccl_pkg_config(cuda "qccl for CUDA tensors" REQUIRES qccl)
endif()
if(QCCL_HAS_NCCL)
  qccl_pkg_config(nccl "qccl over NCCL" REQUIRES qccl-cuda
    INCLUDES ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS} LIBS ${NCCL_LIBRARY})
endif()
