option(ACC_FUZZ "Build the libFuzzer targets, which need Clang's runtime libraries" OFF)
if(NOT ACC_FUZZ)
  return()
endif()

# The readers are compiled again, so that the rest of the build stays free of sanitizers.
set(readers Array.cpp Element.cpp Npy.cpp Npz.cpp Safetensors.cpp Shards.cpp)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/runtime/data/)
add_library(AccFuzzedReaders STATIC ${readers})
target_include_directories(AccFuzzedReaders PUBLIC ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(AccFuzzedReaders PUBLIC AccProgram ${ACC_MINIZIP} ZLIB::ZLIB)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(AccFuzzedReaders PUBLIC ${sanitizers} -O1 -gline-tables-only)
target_link_options(AccFuzzedReaders PUBLIC ${sanitizers})

foreach(format npy npz safetensors)
  add_executable(acc-fuzz-${format} ArrayFuzzer.cpp)
  target_compile_definitions(acc-fuzz-${format} PRIVATE ACC_FUZZ_FORMAT=".${format}")
  target_link_libraries(acc-fuzz-${format} PRIVATE AccFuzzedReaders)
endforeach()

add_subdirectory(onnx)
