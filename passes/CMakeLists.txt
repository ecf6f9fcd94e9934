file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
acc_compiler_library(AccPasses ${sources})
target_link_libraries(AccPasses PUBLIC AccIR AccProgram)
