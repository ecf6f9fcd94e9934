set(Protobuf_USE_STATIC_LIBS ON)
# From beside the library, not from the PATH: a conda environment has a protoc of another version.
find_program(Protobuf_PROTOC_EXECUTABLE protoc NO_SYSTEM_ENVIRONMENT_PATH)
find_package(Protobuf REQUIRED)

set(schema ${CMAKE_CURRENT_BINARY_DIR}/onnx-ml.pb)
cmake_path(GET ACC_ONNX_PROTO PARENT_PATH schema_folder)
add_custom_command(OUTPUT ${schema}.cc ${schema}.h
  COMMAND protobuf::protoc -I${schema_folder} --cpp_out=lite:${CMAKE_CURRENT_BINARY_DIR} ${ACC_ONNX_PROTO}
  DEPENDS ${ACC_ONNX_PROTO})
add_library(AccOnnxSchema STATIC ${schema}.cc)
target_compile_options(AccOnnxSchema PRIVATE -w -O1)
target_include_directories(AccOnnxSchema SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(AccOnnxSchema PUBLIC protobuf::libprotobuf-lite)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
acc_compiler_library(AccImport ${sources})
target_link_libraries(AccImport PUBLIC AccIR AccSupport PRIVATE AccOnnxSchema)
