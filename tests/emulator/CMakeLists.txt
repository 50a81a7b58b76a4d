# The stand-in drivers, each with every GPU kernel compiled into it as C. With one's folder on LD_LIBRARY_PATH, any
# program of this build has a device "cuda:0" or "hip:0". They are never installed.
#
#   emulator/libcuda.so.1    emulator/cdna/libamdhip64.so.7    emulator/rdna/libamdhip64.so.7
get_property(kernels GLOBAL PROPERTY ANYDIM_GPU_KERNELS)
file(GLOB test_kernels CONFIGURE_DEPENDS */kernels/*.cu)
set_source_files_properties(${kernels} ${test_kernels} PROPERTIES LANGUAGE C COMPILE_OPTIONS -xc)

if(ANYDIM_SANITIZE)
  set(once --once) # A sanitizer gains nothing from the conformance runner's repeat.
endif()

# Builds the target `name`, and its tests NAME.*: cmocka programs that are linked to it, so that the library finds it
# already loaded. `vendor` is both a folder here and a device. The conformance tables become TABLES_AS.*.
function(anydim_add_emulator name vendor)
  cmake_parse_arguments(PARSE_ARGV 2 given "" "FILE;VERSION;FOLDER;HEADERS;HAS_DEFAULT_CARDS;TABLES_AS" "DEFINE")
  file(GLOB sources CONFIGURE_DEPENDS device/*.c driver/*.c ${vendor}/*.c ${vendor}/kernels/*.cu)
  if(NOT vendor STREQUAL cuda)
    list(FILTER kernels EXCLUDE REGEX "${ANYDIM_SM_90A_FILES}")
  endif()
  add_library(${name} SHARED ${sources} ${kernels})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${given_FILE} SOVERSION ${given_VERSION}
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${given_FOLDER})
  # device/ comes before src/, and so its gpu/tile/ptx.h and amdgcn.h are the ones that kernels get.
  target_include_directories(${name} PUBLIC . PRIVATE device ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(${name} SYSTEM PUBLIC ${given_HEADERS})
  target_compile_definitions(${name} PUBLIC ${given_DEFINE})
  target_compile_options(${name} PRIVATE ${ANYDIM_FLAGS_avx2} -O2 -g1)
  target_link_libraries(${name} PRIVATE m Threads::Threads)
  if(ANYDIM_SANITIZE MATCHES thread)
    target_compile_definitions(${name} PRIVATE EMU_DETECTS_RACES=1)
    target_compile_options(${name} PRIVATE -fno-sanitize=thread)
  endif()

  file(GLOB sources CONFIGURE_DEPENDS tests/*.c ${vendor}/tests/*.c)
  foreach(source IN LISTS sources)
    get_filename_component(test ${source} NAME_WE)
    add_executable(test_${name}_${test} ${source} support.c)
    target_link_libraries(test_${name}_${test} PRIVATE test_support ${name})
    target_compile_definitions(test_${name}_${test} PRIVATE HAS_DEFAULT_CARDS=${given_HAS_DEFAULT_CARDS})
    anydim_add_test(${name}.${test} test_${name}_${test})
  endforeach()

  # Through the library's own host code.
  foreach(table IN LISTS tables)
    set(test ${given_TABLES_AS}.${table})
    anydim_add_test(${test} conformance --device ${vendor} ${once} ${table})
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:${name}>)
  endforeach()
endfunction()

# What a machine may have in place of a working driver, as `file`.
add_executable(test_no_driver no_driver.c)
target_link_libraries(test_no_driver PRIVATE anydim)
function(anydim_test_driver name device file library status text)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${library} ${folder}/${file} SYMBOLIC)
  anydim_add_test(emulator.${name} test_no_driver ${device} ${status} ${text})
  get_filename_component(beside ${library} DIRECTORY)
  set_property(TEST emulator.${name} APPEND PROPERTY ENVIRONMENT HIP_VISIBLE_DEVICES=-1
               LD_LIBRARY_PATH=${folder}:${beside}:$ENV{LD_LIBRARY_PATH})
endfunction()
set(no_library ${CMAKE_CURRENT_LIST_FILE})
set(wrong_library ${PROJECT_BINARY_DIR}/lib/libanydim.so)

if(ANYDIM_CUDA_FOUND)
  find_path(ANYDIM_CUDA_HEADERS cuda.h HINTS ${ANYDIM_CUDA_ROOT}
            PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include REQUIRED)
  string(COMPARE EQUAL "${ANYDIM_CUDA_ARCHITECTURES}" "80;90" is_default)
  anydim_add_emulator(emulator cuda FILE cuda VERSION 1 FOLDER emulator HEADERS ${ANYDIM_CUDA_HEADERS}
                      HAS_DEFAULT_CARDS ${is_default} TABLES_AS gpu)
  anydim_has_sm_90a(has_sm_90a)
  target_compile_definitions(test_emulator_sm_90a PRIVATE HAS_SM_90A=${has_sm_90a})
  # With so few multiprocessors, small cases take the widest tiles, and a block takes several.
  foreach(table wgmma_attention wgmma_gemm gemm_grouped)
    if(has_sm_90a)
      set(test sm_90a.${table})
      anydim_add_test(${test} conformance --device cuda --isa sm_90a ${once} ${table})
      set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:emulator>
                   ANYDIM_EMULATOR_CARD=h100 ANYDIM_EMULATOR_MULTIPROCESSORS=3)
    endif()
  endforeach()
  anydim_test_driver(no_driver cuda libcuda.so.1 ${no_library} "no device" "there is no NVIDIA driver")
  anydim_test_driver(ancient_driver cuda libcuda.so.1 ${wrong_library} "unsupported" "too old: it lacks cu")
  # The toolkit's stub also shows that NVIDIA exports every name we look up.
  find_file(ANYDIM_CUDA_STUB libcuda.so HINTS ${ANYDIM_CUDA_HEADERS}/.. PATH_SUFFIXES lib/stubs lib64/stubs
            NO_DEFAULT_PATH)
  if(ANYDIM_CUDA_STUB)
    anydim_test_driver(stub_driver cuda libcuda.so.1 ${ANYDIM_CUDA_STUB} "no device" "toolkit's stub")
  endif()
  if(ANYDIM_CUTLASS)
    add_subdirectory(cuda/cute)
  endif()
else()
  file(REMOVE ${PROJECT_BINARY_DIR}/emulator/libcuda.so.1) # The lab's tests would take a stale one for this build's.
endif()

if(ANYDIM_HIP_FOUND)
  find_path(ANYDIM_HIP_HEADERS hip/hip_deprecated.h HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES include)
  if(NOT ANYDIM_HIP_HEADERS)
    message(NOTICE "Building without the AMD emulators: set ANYDIM_HIP_HEADERS to the headers of ROCm 6 or later")
  endif()
endif()
if(ANYDIM_HIP_FOUND AND ANYDIM_HIP_HEADERS)
  string(REGEX REPLACE "[ ,;]+" ", " built "${ANYDIM_HIP_ARCHITECTURES}")
  string(COMPARE NOTEQUAL "${built}" "" has_cards)
  foreach(family cdna rdna)
    string(TOUPPER AD_FOR_${family} macro)
    anydim_add_emulator(${family} hip FILE amdhip64 VERSION 7 FOLDER emulator/${family} HEADERS ${ANYDIM_HIP_HEADERS}
                        HAS_DEFAULT_CARDS ${has_cards} TABLES_AS ${family}.table
                        DEFINE EMU_HIP ${macro} __HIP_PLATFORM_AMD__)
    target_compile_definitions(test_${family}_cards PRIVATE BUILT_CARDS="${built}")
  endforeach()
  # This card flushes subnormals, for which attention has code of its own, and has many multiprocessors.
  anydim_add_test(cdna.attention_on_mi210 conformance --device hip --once attention)
  set_property(TEST cdna.attention_on_mi210 APPEND PROPERTY ENVIRONMENT ANYDIM_EMULATOR_CARD=mi210
               LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cdna>)
  anydim_test_driver(rocm_too_old hip libamdhip64.so.7 ${wrong_library} "unsupported" "too old, and must be 6 or later")
  # The real runtime, with its cards hidden, also shows that AMD exports every name we look up.
  find_library(ANYDIM_HIP_RUNTIME amdhip64 HINTS ${ANYDIM_HIP_HEADERS}/../lib NO_DEFAULT_PATH)
  if(ANYDIM_HIP_RUNTIME AND NOT ANYDIM_SANITIZE)
    anydim_test_driver(rocm_without_card hip libamdhip64.so.7 ${ANYDIM_HIP_RUNTIME} "no device" "ROCm sees no GPU")
  endif()
else()
  file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/emulator/cdna ${PROJECT_BINARY_DIR}/emulator/rdna)
endif()
