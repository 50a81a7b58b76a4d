# Built when ANYDIM_CUTLASS names CUTLASS's include folder, as `make check` does.
enable_language(CXX)
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "") # Some of the project's warnings are for C alone.

add_executable(test_emulator_cute main.c layouts.cpp ../../support.c)
target_compile_features(test_emulator_cute PRIVATE cxx_std_17)
target_include_directories(test_emulator_cute SYSTEM PRIVATE ${ANYDIM_CUTLASS} ${ANYDIM_CUDA_HEADERS}/cccl)
target_link_libraries(test_emulator_cute PRIVATE test_support emulator)
target_compile_definitions(test_emulator_cute PRIVATE HAS_DEFAULT_CARDS=0)
anydim_add_test(emulator.cute test_emulator_cute)
