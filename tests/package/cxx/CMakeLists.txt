# A user's project that has C++ alone, on each library of an installed copy.
cmake_minimum_required(VERSION 3.18)
project(user LANGUAGES CXX)
find_package(anydim REQUIRED)

set(CMAKE_CXX_STANDARD 11)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)
foreach(library anydim anydim_static)
  add_executable(on_${library} main.cpp)
  target_link_libraries(on_${library} PRIVATE anydim::${library})
endforeach()
