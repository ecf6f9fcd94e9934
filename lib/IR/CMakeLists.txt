file(GLOB sources CONFIGURE_DEPENDS *.cpp)
acc_compiler_library(AccIR ${sources})
target_link_libraries(AccIR PUBLIC AccTarget)
