# The libraries that several parts use. Most are archives, so that installed tools need none of them.

find_package(cereal REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ACC_MINIZIP NAMES libminizip.a minizip REQUIRED)

set(Protobuf_USE_STATIC_LIBS ON)
# From beside the library, not from the PATH: a conda environment has a protoc of another version.
find_program(Protobuf_PROTOC_EXECUTABLE protoc NO_SYSTEM_ENVIRONMENT_PATH)
find_package(Protobuf REQUIRED)

# acc_schema_library(NAME FILE.proto)
function(acc_schema_library name schema)
  cmake_path(GET schema PARENT_PATH folder)
  cmake_path(GET schema STEM stem)
  set(generated ${PROJECT_BINARY_DIR}/schemas)
  file(MAKE_DIRECTORY ${generated})
  add_custom_command(OUTPUT ${generated}/${stem}.pb.cc ${generated}/${stem}.pb.h
    COMMAND protobuf::protoc -I${folder} --cpp_out=lite:${generated} ${schema} DEPENDS ${schema})
  add_library(${name} STATIC ${generated}/${stem}.pb.cc)
  target_compile_options(${name} PRIVATE -w -O1)
  target_include_directories(${name} SYSTEM PUBLIC ${generated})
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf-lite)
endfunction()

acc_path_from_wheel(ACC_ONNX_PROTO "ONNX's schema, onnx-ml.proto"
  PACKAGE onnx==1.21.0
  SHA256 a9261bd580fb8548c9c37b3c6750387eb8f21ea43c63880d37b2c622e1684285
  MEMBER onnx/onnx-ml.proto)
acc_schema_library(AccOnnxSchema ${ACC_ONNX_PROTO})
