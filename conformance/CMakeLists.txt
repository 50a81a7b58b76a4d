# The cases that every device must pass. The tests run them, and so does `anydim verify`.
file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
add_library(anydim_conformance STATIC ${sources})
anydim_export_headers(anydim_conformance)
target_link_libraries(anydim_conformance PUBLIC anydim_reference)
