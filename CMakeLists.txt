cmake_minimum_required(VERSION 3.25)
project(acc VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Settings.cmake)

add_subdirectory(lib/Support)
add_subdirectory(lib/Program)
add_subdirectory(runtime)
include(cmake/Compiler.cmake)
add_subdirectory(tools)
add_subdirectory(test)
