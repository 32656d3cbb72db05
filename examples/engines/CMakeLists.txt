# Builds the examples that ENGINES names, over one copy of the kernels. run.sh installs the engines and passes their
# paths. In a project of your own, find_package(hostattn) takes the place of this file.
cmake_minimum_required(VERSION 3.21)
project(hostattn_engines LANGUAGES CXX)

set(ENGINES "" CACHE STRING "The directories to build, relative to this one")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-O2)
add_subdirectory(../.. hostattn)

add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)
foreach(directory IN LISTS ENGINES)
  cmake_path(GET directory FILENAME name)
  add_subdirectory(${directory} ${name})
endforeach()
