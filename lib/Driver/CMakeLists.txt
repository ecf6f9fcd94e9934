file(GLOB sources CONFIGURE_DEPENDS *.cpp)
acc_compiler_library(AccDriver ${sources})
target_link_libraries(AccDriver PUBLIC AccCodegen AccConfig AccImport AccPasses)
