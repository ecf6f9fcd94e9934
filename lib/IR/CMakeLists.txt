file(GLOB sources CONFIGURE_DEPENDS *.cpp)
acc_compiler_library(AccIR ${sources})
