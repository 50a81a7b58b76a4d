# anydim_export_headers(<target>)
# Lets the target, and whatever links it, include this folder's headers as "<folder>/name.h". Putting the repository's
# root on the include path would do that too, but would open every layer to every other.
function(anydim_export_headers target)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(links ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${links})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${links}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${links})
endfunction()
