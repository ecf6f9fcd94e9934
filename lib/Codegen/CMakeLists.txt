file(GLOB sources CONFIGURE_DEPENDS *.cpp)
acc_compiler_library(AccCodegen ${sources})
target_link_libraries(AccCodegen PUBLIC AccIR AccProgram AccSupport)
