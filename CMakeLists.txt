cmake_minimum_required(VERSION 3.18)

include(cmake/Version.cmake)
project(anydim VERSION ${ANYDIM_VERSION} LANGUAGES C DESCRIPTION "Transformer kernels that are fast at any dimension")

option(ANYDIM_LAB "Build the anydim command (needs Jansson and libyaml)" ON)
option(ANYDIM_TESTS "Build the tests (need cmocka) and the examples" OFF)
option(ANYDIM_FUZZ "Build the libFuzzer targets too (needs clang and ANYDIM_SANITIZE)" OFF)
option(ANYDIM_OPENMP "Thread with OpenMP when the compiler has it" ON)
option(ANYDIM_WERROR "Treat warnings as errors" OFF)
set(ANYDIM_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

# As with `make`, pip builds a GPU's back end on a machine that has the card and its compiler.
if(SKBUILD AND (EXISTS /dev/nvidiactl OR EXISTS /usr/lib/wsl/lib/libcuda.so.1))
  set(ANYDIM_CUDA AUTO CACHE STRING "")
endif()

include(cmake/Compiler.cmake)
include(cmake/Gpu.cmake)
include(cmake/InstructionSets.cmake)
include(cmake/Layers.cmake)

# One target a layer. Only the library has src/ on its include path, so the rest see just the public API.
add_subdirectory(src)
if(ANYDIM_LAB OR ANYDIM_TESTS)
  add_subdirectory(reference)
  add_subdirectory(conformance)
endif()
if(ANYDIM_LAB)
  add_subdirectory(probes)
  add_subdirectory(lab)
endif()
if(ANYDIM_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()
