cmake_minimum_required(VERSION 3.25)

include(cmake/Toolchain.cmake)
project(acc VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Settings.cmake)
include(cmake/Embed.cmake)
include(cmake/Wheels.cmake)
include(cmake/Cuda.cmake)

acc_path_from_wheel(ACC_ONNX_PROTO "ONNX's schema, onnx-ml.proto"
  PACKAGE onnx==1.21.0
  SHA256 a9261bd580fb8548c9c37b3c6750387eb8f21ea43c63880d37b2c622e1684285
  MEMBER onnx/onnx-ml.proto)

add_subdirectory(lib/Support)
add_subdirectory(lib/Config)
add_subdirectory(lib/Program)
add_subdirectory(runtime)
include(cmake/Compiler.cmake)
add_subdirectory(tools)
include(cmake/Install.cmake)
if(ACC_TESTS)
  add_subdirectory(examples/plugin)
  add_subdirectory(test)
endif()
