add_subdirectory(codec)
add_subdirectory(perf)
