target_sources(qccl PRIVATE aliasing.cpp check.cpp names.cpp order.cpp view.cpp)
set_source_files_properties(view.cpp TARGET_DIRECTORY qccl PROPERTIES
  INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/third_party)
