# The compiler for AMD's cards, for Gpu.cmake: any clang with its lld, ROCm's own included. Sets ANYDIM_HIP_FOUND.
set(ANYDIM_HIP OFF CACHE STRING "The AMD back end: OFF, AUTO (if there is a clang for it) or ON")
set_property(CACHE ANYDIM_HIP PROPERTY STRINGS OFF AUTO ON)
set(ANYDIM_HIP_ARCHITECTURES "gfx90a;gfx942;gfx1100;gfx1101;gfx1102"
    CACHE STRING "Cards to compile for. With none, only the emulator runs the build")
set(ANYDIM_HIP_CLANG_FLAGS "" CACHE STRING "Further flags for that clang, such as -gline-tables-only")

set(ANYDIM_HIP_VERSION 6000) # Of the oldest ROCm that runs the code.

# Sets `reason` to why the back end cannot be built. The kernels' registers are checked with clang 19, so it comes first.
function(anydim_find_hip_clang reason)
  find_program(ANYDIM_HIP_CLANG NAMES clang-19 amdclang clang-20 clang-21 clang HINTS ENV ROCM_PATH PATHS /opt/rocm
               PATH_SUFFIXES llvm/bin bin)
  if(NOT ANYDIM_HIP_CLANG)
    set(${reason} "there is no clang on PATH or in ROCM_PATH" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${ANYDIM_HIP_CLANG} -dumpversion OUTPUT_VARIABLE version OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND ${ANYDIM_HIP_CLANG} -print-prog-name=lld OUTPUT_VARIABLE lld OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT version VERSION_GREATER_EQUAL 18)
    set(${reason} "${ANYDIM_HIP_CLANG} is older than clang 18 and ROCm 6.2" PARENT_SCOPE)
  elseif(NOT EXISTS "${lld}")
    set(${reason} "${ANYDIM_HIP_CLANG} has no lld" PARENT_SCOPE)
  else()
    return()
  endif()
  unset(ANYDIM_HIP_CLANG CACHE) # So that a better one is found once it is installed.
endfunction()

set(ANYDIM_HIP_FOUND FALSE)
if(ANYDIM_HIP)
  set(reason "")
  if(ANYDIM_HIP_ARCHITECTURES)
    anydim_find_hip_clang(reason)
  endif()
  anydim_settle_back_end(HIP AMD "${reason}")
endif()

# Sets `architectures`, and takes NVIDIA's own from `kernel_files`.
function(anydim_list_hip_architectures)
  list(FILTER kernel_files EXCLUDE REGEX "${ANYDIM_SM_90A_FILES}")
  set(kernel_files "${kernel_files}" PARENT_SCOPE)
  string(REGEX REPLACE "[ ,]+" ";" names "${ANYDIM_HIP_ARCHITECTURES}")
  foreach(name IN LISTS names)
    if(NOT name MATCHES "^gfx(90a|9[45][0-9]|11[0-9][0-9])$")
      message(FATAL_ERROR "ANYDIM_HIP_ARCHITECTURES has '${name}', and takes gfx90a, gfx94x, gfx95x and gfx11xx")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES names)
  set(architectures "${names}" PARENT_SCOPE)
endfunction()

# Sets `images` to a code object for each architecture, STEM.ARCHITECTURE.hsaco.
function(anydim_compile_for_hip source stem)
  set(flags -x hip -std=c++17 -O3 -ffp-contract=off -fno-math-errno -Wall --cuda-device-only --no-gpu-bundle-output
            -nogpuinc -nogpulib -mcode-object-version=5)
  # Each of these passes spends registers to save instructions, and with any of them some kernel spills.
  foreach(pass lsr machine-licm machine-sink)
    list(APPEND flags -mllvm=-disable-${pass})
  endforeach()
  if(ANYDIM_WERROR)
    list(APPEND flags -Werror)
  endif()
  separate_arguments(further UNIX_COMMAND "${ANYDIM_HIP_CLANG_FLAGS}")
  set(images "")
  foreach(architecture IN LISTS architectures)
    set(family CDNA)
    if(architecture MATCHES "^gfx11")
      set(family RDNA)
    endif()
    anydim_compile_gpu_image(${stem}.${architecture}.hsaco ${source} COMMAND ${ANYDIM_HIP_CLANG} ${flags} ${further}
                             --offload-arch=${architecture} -DAD_FOR_${family})
    list(APPEND images ${stem}.${architecture}.hsaco)
  endforeach()
  set(images ${images} PARENT_SCOPE)
endfunction()
