# The libraries that several parts use.

find_package(cereal REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)
find_library(ACC_MINIZIP minizip REQUIRED)
find_library(ACC_ZSTD libzstd.a REQUIRED)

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

# Apache's own build needs nothing else, while conda-forge's brings every cloud's client.
acc_path_from_wheel(ACC_ARROW "the folder of the Python package pyarrow"
  PACKAGE pyarrow==27.0.0
  SHA256 b7c4215d1230d7af4f53c88010bd94a30d91c5b6fc75b4e2dbc49dd366e9fd69
  MEMBER pyarrow)

acc_path_from_wheel(ACC_DNNL "oneDNN's library, built for GNU's OpenMP"
  PACKAGE onednn-cpu-gomp==2023.2.0
  SHA256 2f22a54d6a890ed14bfa185d42a4be65d8b5b1df85dc1f0f3a9abe31620416fb
  MEMBER onednn_cpu_gomp-2023.2.0.data/data/lib/libdnnl.so.3)
acc_path_from_wheel(ACC_DNNL_HEADERS "the folder of dnnl.h"
  PACKAGE onednn-devel-cpu-gomp==2023.2.0
  SHA256 9763c69e8c907e119056bd52ad918ca84ac9ba939d130a99dfa95ccca3e5e284
  MEMBER onednn_devel_cpu_gomp-2023.2.0.data/data/include)
