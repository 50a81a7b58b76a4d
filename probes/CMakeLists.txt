# Loops that find what the machine can do at best. They share the kernels' vector vocabulary, and nothing else of src/.
anydim_compile_per_isa(anydim_probe_loops loop_objects loops.c)
add_library(anydim_probes STATIC probes.c ${loop_objects})
target_include_directories(anydim_probes PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/include)
target_link_libraries(anydim_probes PUBLIC anydim)
if(OpenMP_C_FOUND)
  target_link_libraries(anydim_probes PRIVATE OpenMP::OpenMP_C)
endif()
