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

# qccl_export_only(TARGET SCRIPT): a shared library that exports what the linker script names, and
# nothing from the archives that it links.
function(qccl_export_only target script)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${script} LINKER:--exclude-libs,ALL LINKER:--as-needed)
  set_target_properties(${target} PROPERTIES
    LINK_DEPENDS ${script} INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# qccl_install(TARGET COMPONENT [LIBRARIES...]): installs a static library, and a shared one made of
# the same objects, whose users also link LIBRARIES. BUILD_SHARED_LIBS says which of the two is
# qccl::<COMPONENT>. That has an export file of its own, so that find_package loads only what it is
# asked for.
function(qccl_install target component)
  if(NOT QCCL_INSTALL)
    return()
  endif()
  set(shared ${target}_shared)
  add_library(${shared} SHARED $<TARGET_OBJECTS:${target}>)
  # No library exports its internals, so a component takes the few that it uses from the archives.
  target_link_libraries(${shared} PUBLIC ${ARGN} PRIVATE ${target})
  qccl_export_only(${shared} ${qccl_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${shared} PROPERTIES
    OUTPUT_NAME ${target} SOVERSION ${qccl_VERSION_MAJOR}.${qccl_VERSION_MINOR})
  foreach(property INTERFACE_COMPILE_FEATURES INTERFACE_INCLUDE_DIRECTORIES)
    get_property(value TARGET ${target} PROPERTY ${property})
    set_property(TARGET ${shared} PROPERTY ${property} ${value})
  endforeach()

  if(BUILD_SHARED_LIBS)
    set(exported ${shared})
  else()
    set(exported ${target})
    install(TARGETS ${shared} COMPONENT ${component})
  endif()
  set_target_properties(${exported} PROPERTIES EXPORT_NAME ${component})
  install(TARGETS ${exported} EXPORT qccl-${component} COMPONENT ${component})
  install(EXPORT qccl-${component} NAMESPACE qccl:: COMPONENT ${component}
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/qccl)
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

# qccl_add_component(NAME SOURCES... ABOVE TARGET LINKS LIBRARIES...): the library qccl_<NAME>, which
# users link as qccl::<NAME>. It builds on one of qccl's own, and on other projects' libraries.
function(qccl_add_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" ABOVE LINKS)
  add_library(qccl_${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  add_library(qccl::${name} ALIAS qccl_${name})
  target_include_directories(qccl_${name} PRIVATE ${qccl_SOURCE_DIR}/src)
  target_link_libraries(qccl_${name} PUBLIC ${arg_ABOVE} ${arg_LINKS})
  qccl_install(qccl_${name} ${name} ${arg_ABOVE}_shared ${arg_LINKS})
endfunction()
