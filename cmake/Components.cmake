include(GNUInstallDirs)

# qccl_optional(NAME PACKAGE [find_package arguments...])
#
# Declares the option QCCL_<NAME> (AUTO, ON or OFF), looks for the package unless it is OFF, and sets
# QCCL_HAS_<NAME>. A macro, because find_package reports through variables.
macro(qccl_optional name package)
  set(QCCL_${name} AUTO CACHE STRING "Build the ${name} component: AUTO, ON or OFF")
  set_property(CACHE QCCL_${name} PROPERTY STRINGS AUTO ON OFF)
  string(TOUPPER "${QCCL_${name}}" qccl_choice)
  set(QCCL_HAS_${name} OFF)
  if(qccl_choice MATCHES "^(AUTO|ON|TRUE|YES|1)$")
    find_package(${package} QUIET ${ARGN})
    if(${package}_FOUND)
      set(QCCL_HAS_${name} ON)
    elseif(NOT qccl_choice STREQUAL "AUTO")
      find_package(${package} ${ARGN})  # Aloud, to say where it looked.
      message(FATAL_ERROR "QCCL_${name} is ON, but ${package} was not found")
    endif()
  elseif(NOT qccl_choice MATCHES "^(OFF|FALSE|NO|0)$")
    message(FATAL_ERROR "QCCL_${name} is '${QCCL_${name}}', expected AUTO, ON or OFF")
  endif()
  message(STATUS "qccl: ${name} component ${QCCL_HAS_${name}}")
endmacro()

# qccl_install(TARGET COMPONENT): installs the library as qccl::<COMPONENT>, with an export file of
# its own so that find_package loads only what it is asked for.
function(qccl_install target component)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${component}
    SOVERSION ${qccl_VERSION_MAJOR}.${qccl_VERSION_MINOR}
    INSTALL_RPATH $ORIGIN)
  if(QCCL_INSTALL)
    install(TARGETS ${target} EXPORT qccl-${component} COMPONENT ${component})
    install(EXPORT qccl-${component} NAMESPACE qccl:: COMPONENT ${component}
      DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/qccl)
  endif()
endfunction()

# qccl_precompile(TARGET): in a build with sanitizers, parses the standard headers once for all of
# the target's files. Other builds still show that each file includes what it uses.
function(qccl_precompile target)
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_precompile_headers(${target} PRIVATE
      <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable> <functional> <map> <memory>
      <mutex> <numeric> <optional> <ranges> <span> <sstream> <string> <thread> <vector>)
  endif()
endfunction()

# qccl_add_component(NAME SOURCES...): the library qccl_<NAME>, which users link as qccl::<NAME>.
function(qccl_add_component name)
  add_library(qccl_${name} ${ARGN})
  add_library(qccl::${name} ALIAS qccl_${name})
  target_include_directories(qccl_${name} PRIVATE ${qccl_SOURCE_DIR}/src)
  target_link_libraries(qccl_${name} PUBLIC qccl::qccl)
  qccl_install(qccl_${name} ${name})
endfunction()
