# The headers and the files that find_package(qccl) reads. Libraries install themselves.
include(CMakePackageConfigHelpers)

set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/qccl)
configure_package_config_file(cmake/qccl-config.cmake.in qccl-config.cmake
  INSTALL_DESTINATION ${destination} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(qccl-config-version.cmake COMPATIBILITY SameMinorVersion)

install(FILES ${PROJECT_BINARY_DIR}/qccl-config.cmake ${PROJECT_BINARY_DIR}/qccl-config-version.cmake
  cmake/FindNCCL.cmake DESTINATION ${destination} COMPONENT qccl)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT qccl)
install(FILES LICENSE TYPE DOC COMPONENT qccl)
