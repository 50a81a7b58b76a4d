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
file(GLOB sources CONFIGURE_DEPENDS tests/*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(test_emulator_${name} ${source} support.c)
  target_link_libraries(test_emulator_${name} PRIVATE test_support emulator)
  anydim_add_test(emulator.${name} test_emulator_${name})
endforeach()
