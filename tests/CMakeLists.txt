# Every test is found by its place: a new file in one of these folders needs no line here.

# Spinning threads would starve each other where tests run side by side, or with more threads than cores.
function(anydim_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive TIMEOUT 1200)
  # The longest start first, so that no core is left waiting for one at the end.
  if(name MATCHES "\\.(attention|disturbance)$")
    set_tests_properties(${name} PROPERTIES COST 2)
  elseif(name MATCHES "\\.(attention_|gemm|compare|runs|workers|advise)")
    set_tests_properties(${name} PROPERTIES COST 1)
  endif()
endfunction()

# A test for each table in the conformance registry.
set(ANYDIM_CONFORMANCE_FLAGS "" CACHE STRING "Flags for the conformance runner")
add_executable(conformance conformance/main.c support/guarded.c support/pools.c)
target_include_directories(conformance PRIVATE .)
target_link_libraries(conformance PRIVATE anydim_conformance anydim ${CMAKE_DL_LIBS})
set(registry ${PROJECT_SOURCE_DIR}/conformance/registry.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${registry})
file(READ ${registry} text)
string(REGEX MATCHALL "&conf_[a-z0-9_]+" tables "${text}")
list(TRANSFORM tables REPLACE "&conf_" "")
list(FILTER tables EXCLUDE REGEX ^wgmma_) # These are for sm_90a alone.
foreach(name IN LISTS tables)
  anydim_add_test(conformance.${name} conformance ${ANYDIM_CONFORMANCE_FLAGS} ${name})
endforeach()

# These two tests see inside the library: that the rows reach every kernel, and the vector vocabulary.
add_executable(kernels_reached conformance/kernels.c)
target_include_directories(kernels_reached PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kernels_reached PRIVATE anydim_conformance anydim)
anydim_add_test(kernels_reached kernels_reached)

anydim_compile_per_isa(simd_checks objects FOR ${ANYDIM_VECTOR_SETS} ${ANYDIM_EXTENSIONS} SOURCES simd/vocabulary.c)
foreach(isa IN LISTS ANYDIM_VECTOR_SETS ANYDIM_EXTENSIONS)
  target_include_directories(simd_checks_${isa} PRIVATE .)
  target_link_libraries(simd_checks_${isa} PRIVATE anydim_conformance)
endforeach()
add_executable(simd simd/main.c support/guarded.c ${objects})
target_include_directories(simd PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(simd PRIVATE anydim_conformance anydim)
anydim_add_test(simd simd)

if(CMAKE_SIZEOF_VOID_P EQUAL 8)
  add_library(frozen_layouts OBJECT package/layouts.c)
  target_link_libraries(frozen_layouts PRIVATE anydim)
endif()

# The rest need libraries and programs that a cross build lacks.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

# api/NAME.c: cmocka programs on the shared library.
find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
file(GLOB sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC anydim_conformance anydim PkgConfig::cmocka)

file(GLOB sources CONFIGURE_DEPENDS api/*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE test_support)
  anydim_add_test(api.${name} test_${name})
endforeach()

# AMX: the asm wrappers in any x86-64 build, and what only the tile emulator can show in a build on it.
if(avx512bf16 IN_LIST ANYDIM_EXTENSIONS)
  anydim_add_test(amx.wrappers ${CMAKE_CURRENT_SOURCE_DIR}/amx/wrappers.sh ${CMAKE_C_COMPILER})
endif()
if(ANYDIM_EMULATE_AMX)
  foreach(name emulator kernels)
    add_executable(test_amx_${name} amx/${name}.c)
    target_link_libraries(test_amx_${name} PRIVATE test_support Threads::Threads)
    anydim_add_test(amx.${name} test_amx_${name})
  endforeach()
endif()

# The emulator is written for x86-64 with AVX2.
if((ANYDIM_CUDA_FOUND OR ANYDIM_HIP_FOUND) AND avx2 IN_LIST ANYDIM_VECTOR_SETS)
  add_subdirectory(emulator)
else()
  file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/emulator) # The lab's tests would take a stale one for this build's.
endif()

# lab/NAME.c: cmocka, on the lab's own library.
if(TARGET anydim_lab)
  file(GLOB sources CONFIGURE_DEPENDS lab/*.c)
  foreach(source IN LISTS sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(test_lab_${name} ${source})
    target_link_libraries(test_lab_${name} PRIVATE test_support anydim_lab)
    anydim_add_test(lab.${name} test_lab_${name})
  endforeach()
endif()

# The linker puts this test between the static library and the allocator.
add_executable(test_allocation allocation/main.c support/testing.c)
target_include_directories(test_allocation PRIVATE .)
target_link_libraries(test_allocation PRIVATE anydim_static PkgConfig::cmocka)
foreach(function malloc calloc realloc aligned_alloc posix_memalign strndup free)
  target_link_options(test_allocation PRIVATE LINKER:--wrap=${function})
endforeach()
anydim_add_test(allocation test_allocation)

# This test gives the thread pool a clock of its own.
if(OpenMP_C_FOUND)
  add_executable(test_stalls stalls/main.c ../src/base/openmp.c ../src/base/parallel.c)
  target_include_directories(test_stalls PRIVATE . ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(test_stalls PRIVATE OpenMP::OpenMP_C Threads::Threads PkgConfig::cmocka)
  anydim_add_test(stalls test_stalls)
endif()

# This one gives the reader of control groups a /proc and a /sys of its own.
add_executable(test_cgroups cgroups/main.c ../src/base/system_files.c ../probes/memory.c)
target_include_directories(test_cgroups PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/probes/include)
target_link_libraries(test_cgroups PRIVATE m PkgConfig::cmocka)
anydim_add_test(cgroups test_cgroups)

# The libraries as a user gets them: their symbols, and an installed copy. Sanitizers add symbols and libraries.
if(NOT ANYDIM_SANITIZE)
  anydim_add_test(package.symbols ${CMAKE_CURRENT_SOURCE_DIR}/package/symbols.sh $<TARGET_FILE:anydim>
                  $<TARGET_FILE:anydim_static>)
  anydim_add_test(package.install ${CMAKE_CURRENT_SOURCE_DIR}/package/install.sh ${PROJECT_BINARY_DIR}
                  ${CMAKE_C_COMPILER})
endif()

# fuzz/NAME.c: libFuzzer targets, which start from the inputs in fuzz/NAME/ if there are any.
if(ANYDIM_FUZZ)
  set(ANYDIM_FUZZ_SECONDS 8 CACHE STRING "How long each fuzzer runs as a test")
  # The kernels go without coverage: no input steers them, and it would slow every other test.
  foreach(target anydim_objects anydim_lab)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    endif()
  endforeach()
  file(GLOB sources CONFIGURE_DEPENDS fuzz/*.c)
  foreach(source IN LISTS sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    target_link_libraries(fuzz_${name} PRIVATE anydim_reference anydim $<TARGET_NAME_IF_EXISTS:anydim_lab>)
    target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus/${name})
    file(MAKE_DIRECTORY ${corpus})
    file(GLOB seeds LIST_DIRECTORIES true fuzz/${name})
    anydim_add_test(fuzz.${name} fuzz_${name} -seed=1 -max_total_time=${ANYDIM_FUZZ_SECONDS} ${corpus} ${seeds})
  endforeach()
endif()

# FOLDER/test_NAME.py: pytest, on the built command and library.
if(TARGET anydim_command)
  find_program(ANYDIM_PYTEST NAMES pytest-3 pytest REQUIRED)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
  if(ANYDIM_SANITIZE)
    # An interpreter or an example that is built without the sanitizer cannot load this library.
    list(FILTER sources EXCLUDE REGEX "^(python|docs)/")
  endif()
  foreach(source IN LISTS sources)
    string(REGEX REPLACE "/test_(.*)\\.py" ".\\1" name ${source})
    anydim_add_test(${name} ${ANYDIM_PYTEST} -q -rs -m "not torch and not slurm" ${CMAKE_CURRENT_SOURCE_DIR}/${source})
    # pytest exits with 5 when every test of the file needs PyTorch or Slurm, and so is left to `make check`.
    set_property(TEST ${name} PROPERTY SKIP_RETURN_CODE 5)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT ANYDIM_COMMAND=$<TARGET_FILE:anydim_command>)
  endforeach()
endif()
