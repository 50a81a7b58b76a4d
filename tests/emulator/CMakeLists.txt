# The stand-in driver, emulator/libcuda.so.1 in the build folder, with every GPU kernel compiled into it as C.
# With that folder on LD_LIBRARY_PATH, any program of this build has a device "cuda:0". It is never installed.
find_path(ANYDIM_CUDA_HEADERS cuda.h HINTS ${ANYDIM_CUDA_ROOT}
          PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include REQUIRED)

get_property(kernels GLOBAL PROPERTY ANYDIM_GPU_KERNELS)
file(GLOB test_kernels CONFIGURE_DEPENDS kernels/*.cu)
file(GLOB sources CONFIGURE_DEPENDS device/*.c driver/*.c)
set_source_files_properties(${kernels} ${test_kernels} PROPERTIES LANGUAGE C COMPILE_OPTIONS -xc)

add_library(emulator SHARED ${sources} ${kernels} ${test_kernels})
set_target_properties(emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
# device/ comes before src/, and so its gpu/tile/ptx.h is the one that kernels get.
target_include_directories(emulator PUBLIC . PRIVATE device ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_include_directories(emulator SYSTEM PUBLIC ${ANYDIM_CUDA_HEADERS})
target_compile_options(emulator PRIVATE ${ANYDIM_FLAGS_avx2} -O2 -g1)
target_link_libraries(emulator PRIVATE m Threads::Threads)
if(ANYDIM_SANITIZE MATCHES thread)
  target_compile_definitions(emulator PRIVATE EMU_DETECTS_RACES=1)
  target_compile_options(emulator PRIVATE -fno-sanitize=thread)
endif()

# tests/NAME.c: cmocka programs that are linked to the stand-in, so that the library finds it already loaded.
string(COMPARE EQUAL "${ANYDIM_CUDA_ARCHITECTURES}" "80;90" has_default_cards)
file(GLOB sources CONFIGURE_DEPENDS tests/*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(test_emulator_${name} ${source} support.c)
  target_link_libraries(test_emulator_${name} PRIVATE test_support emulator)
  target_compile_definitions(test_emulator_${name} PRIVATE HAS_DEFAULT_CARDS=${has_default_cards})
  anydim_add_test(emulator.${name} test_emulator_${name})
endforeach()

# What a machine may have in place of a driver. The toolkit's stub also shows that NVIDIA exports every name we look up.
add_executable(test_no_driver no_driver.c)
target_link_libraries(test_no_driver PRIVATE anydim)
function(anydim_test_driver name library status text)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${library} ${folder}/libcuda.so.1 SYMBOLIC)
  anydim_add_test(emulator.${name} test_no_driver ${status} ${text})
  set_property(TEST emulator.${name} APPEND PROPERTY ENVIRONMENT LD_LIBRARY_PATH=${folder}:$ENV{LD_LIBRARY_PATH})
endfunction()

anydim_test_driver(no_driver ${CMAKE_CURRENT_LIST_FILE} "no device" "there is no NVIDIA driver")
anydim_test_driver(ancient_driver ${PROJECT_BINARY_DIR}/lib/libanydim.so "unsupported" "too old: it lacks cu")
find_file(ANYDIM_CUDA_STUB libcuda.so HINTS ${ANYDIM_CUDA_HEADERS}/.. PATH_SUFFIXES lib/stubs lib64/stubs NO_DEFAULT_PATH)
if(ANYDIM_CUDA_STUB)
  anydim_test_driver(stub_driver ${ANYDIM_CUDA_STUB} "no device" "toolkit's stub")
endif()

# The conformance tables, through the library's own host code. A sanitizer gains nothing from the repeat.
set(once "")
if(ANYDIM_SANITIZE)
  set(once --once)
endif()
foreach(name IN LISTS tables)
  anydim_add_test(gpu.${name} conformance --device cuda ${once} ${name})
  set_property(TEST gpu.${name} APPEND PROPERTY ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:emulator>)
endforeach()

if(ANYDIM_CUTLASS)
  add_subdirectory(cute)
endif()
