# The importer is compiled again, with coverage and checks. AddressSanitizer is only linked, for its
# allocator: MLIR's and protobuf's inline code must match their libraries, which were built without.
file(GLOB_RECURSE importer CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/Import/Onnx/*.cpp)
add_executable(acc-fuzz-onnx Importer.cpp ${importer})
target_link_libraries(acc-fuzz-onnx PRIVATE AccImport AccOnnxSchema)
target_precompile_headers(acc-fuzz-onnx PRIVATE ${PROJECT_SOURCE_DIR}/lib/Import/Onnx/Node.h)
target_compile_definitions(acc-fuzz-onnx PRIVATE _GLIBCXX_ASSERTIONS)
target_compile_options(acc-fuzz-onnx PRIVATE -O0 -gline-tables-only -fno-sanitize-recover=all
                       -fsanitize=fuzzer,signed-integer-overflow,integer-divide-by-zero,null)
target_link_options(acc-fuzz-onnx PRIVATE -fsanitize=fuzzer,address,undefined)
