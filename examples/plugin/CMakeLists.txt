# A plugin links nothing: acc-compile and acc-opt provide MLIR and acc to it.
add_library(cap-logits MODULE CapLogits.cpp)
set_target_properties(cap-logits PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(cap-logits SYSTEM PRIVATE
  $<TARGET_PROPERTY:AccMLIR,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(cap-logits PRIVATE -O0)
add_dependencies(cap-logits acc-tablegen)
