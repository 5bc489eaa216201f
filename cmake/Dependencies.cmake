find_package(Threads REQUIRED)
find_package(hwy CONFIG REQUIRED)
