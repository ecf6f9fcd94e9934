file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
acc_compiler_library(AccImport ${sources})
target_link_libraries(AccImport PUBLIC AccIR AccSupport PRIVATE AccOnnxSchema)
