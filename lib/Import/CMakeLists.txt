file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
acc_compiler_library(AccImport ${sources})
target_link_libraries(AccImport PUBLIC AccIR AccSupport PRIVATE AccOnnxSchema)
# libstdc++ asks for a loop to be unrolled, which -O1 does not do.
set_source_files_properties(Aten/Captured.cpp PROPERTIES COMPILE_OPTIONS -Wno-pass-failed)
