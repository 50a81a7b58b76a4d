# NVIDIA's compiler, for Gpu.cmake. Sets ANYDIM_CUDA_FOUND, and then ANYDIM_CUDA_ROOT.
set(ANYDIM_CUDA OFF CACHE STRING "The NVIDIA back end: OFF, AUTO (if there is an nvcc) or ON")
set_property(CACHE ANYDIM_CUDA PROPERTY STRINGS OFF AUTO ON)
set(ANYDIM_CUDA_ARCHITECTURES "80;90" CACHE STRING "Cards to compile for. With none, only the emulator runs the build")
set(ANYDIM_NVCC_FLAGS "" CACHE STRING "Further flags for nvcc, such as -lineinfo or -ccbin=g++-12")

# Sets `reason` to why the back end cannot be built, or else ANYDIM_CUDA_VERSION and ANYDIM_CUDA_ROOT.
function(anydim_find_nvcc reason)
  find_program(ANYDIM_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT ANYDIM_NVCC)
    set(${reason} "there is no nvcc on PATH or in CUDA_HOME" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${ANYDIM_NVCC} --version OUTPUT_VARIABLE text)
  if(NOT text MATCHES "release ([0-9]+)\\.([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    set(${reason} "${ANYDIM_NVCC} is not of CUDA 12 or later" PARENT_SCOPE)
    return()
  endif()
  math(EXPR version "1000 * ${CMAKE_MATCH_1} + 10 * ${CMAKE_MATCH_2}")
  get_filename_component(nvcc ${ANYDIM_NVCC} REALPATH)
  get_filename_component(root ${nvcc}/../.. ABSOLUTE)
  set(ANYDIM_CUDA_VERSION ${version} PARENT_SCOPE)
  set(ANYDIM_CUDA_ROOT ${root} PARENT_SCOPE)
endfunction()

set(ANYDIM_CUDA_FOUND FALSE)
if(ANYDIM_CUDA)
  set(reason "")
  anydim_find_nvcc(reason)
  anydim_settle_back_end(CUDA NVIDIA "${reason}")
endif()

# Sets `architectures`, oldest first.
function(anydim_list_cuda_architectures)
  string(REGEX REPLACE "[ ,]+" ";" numbers "${ANYDIM_CUDA_ARCHITECTURES}")
  foreach(number IN LISTS numbers)
    if(NOT number MATCHES "^[0-9]+$" OR number LESS 80)
      message(FATAL_ERROR "ANYDIM_CUDA_ARCHITECTURES has '${number}', and takes numbers from 80 up, as in 80;90")
    endif()
  endforeach()
  list(SORT numbers COMPARE NATURAL)
  list(TRANSFORM numbers PREPEND sm_)
  set(architectures "${numbers}" PARENT_SCOPE)
endfunction()

# Sets `images` to STEM.fatbin, beside which STEM.ptxas has its registers and spills. The kernels are the same on every
# card, so they become PTX once, for the oldest. Each card's machine code is made from that, and it is embedded too, for
# later cards.
function(anydim_compile_for_cuda source stem)
  list(GET architectures 0 oldest)
  string(REPLACE sm_ compute_ oldest ${oldest})
  list(JOIN architectures "," cards)
  # As on the CPU, the source says where a multiply and an add are fused, so the emulator rounds as a card does.
  set(flags -std=c++17 --fmad=false -Xptxas=-v -arch=${oldest} -code=${cards},${oldest} -fatbin)
  if(ANYDIM_WERROR)
    list(APPEND flags --Werror=all-warnings)
  endif()
  separate_arguments(further UNIX_COMMAND "${ANYDIM_NVCC_FLAGS}")
  anydim_compile_gpu_image(${stem}.fatbin ${source} BYPRODUCTS ${stem}.ptxas
                           COMMAND ${PROJECT_SOURCE_DIR}/cmake/keep-report ${stem}.ptxas ${ANYDIM_NVCC} ${flags} ${further})
  set(images ${stem}.fatbin PARENT_SCOPE)
endfunction()
