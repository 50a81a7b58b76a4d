# The instruction sets of this build. Each is a header in src/cpu/simd/ and the flags that it needs.
option(ANYDIM_EMULATE_AVX512 "For tests: build the AVX-512 kernels on stand-in intrinsics, to run on AVX2" OFF)

set(ANYDIM_ISAS generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND ANYDIM_ISAS avx2 avx512)
  set(ANYDIM_FLAGS_avx2 -mavx2 -mfma -mf16c)
  set(ANYDIM_FLAGS_avx512 ${ANYDIM_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND ANYDIM_ISAS neon)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # gcc would schedule a tile's broadcasts early, run out of registers, and spill the sums.
    set(ANYDIM_FLAGS_neon -fno-schedule-insns)
  endif()
endif()

if(ANYDIM_EMULATE_AVX512)
  set(ANYDIM_FLAGS_avx512 ${ANYDIM_FLAGS_avx2} -Wno-psabi -I${PROJECT_SOURCE_DIR}/tests/emulator/avx512)
  add_compile_definitions(ANYDIM_EMULATE_AVX512)
endif()

# anydim_compile_per_isa(<name> <objects variable> <source>...)
# Compiles the sources once for each instruction set, against "cpu/simd/simd.h", and gives the object files.
function(anydim_compile_per_isa name objects_variable)
  set(objects "")
  foreach(isa IN LISTS ANYDIM_ISAS)
    add_library(${name}_${isa} OBJECT ${ARGN})
    target_include_directories(${name}_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(${name}_${isa} PRIVATE SIMD_ISA=${isa} SIMD_HEADER="${isa}.h")
    target_compile_options(${name}_${isa} PRIVATE ${ANYDIM_FLAGS_${isa}})
    list(APPEND objects $<TARGET_OBJECTS:${name}_${isa}>)
  endforeach()
  set(${objects_variable} ${objects} PARENT_SCOPE)
endfunction()
