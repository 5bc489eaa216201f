# What a wheel holds beside the extension.

# Highway's library, under the name that the loader asks for. One that was fetched is static.
get_target_property(highway_type hwy::hwy TYPE)
if(highway_type STREQUAL "SHARED_LIBRARY")
  install(FILES $<TARGET_FILE:hwy::hwy> RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy>
    DESTINATION qccl/lib COMPONENT python EXCLUDE_FROM_ALL)
  set_target_properties(qccl_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
endif()

# The sources and this build's options, from which `python -m qccl_rebuild` compiles it again.
set(directories cmake cuda include src third_party)
set(files CMakeLists.txt pyproject.toml)
list(TRANSFORM directories PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM files PREPEND ${PROJECT_SOURCE_DIR}/)
install(DIRECTORY ${directories} DESTINATION qccl_rebuild/source COMPONENT source EXCLUDE_FROM_ALL
  PATTERN __pycache__ EXCLUDE)
install(FILES ${files} ${PROJECT_BINARY_DIR}/options.cmake
  DESTINATION qccl_rebuild/source COMPONENT source EXCLUDE_FROM_ALL)
