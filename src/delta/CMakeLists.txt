target_sources(qccl PRIVATE checksum.cpp functions.cpp patch.cpp pieces.cpp ranks.cpp)
set_source_files_properties(checksum.cpp TARGET_DIRECTORY qccl PROPERTIES
  COMPILE_OPTIONS "-isystem;${PROJECT_SOURCE_DIR}/third_party")
