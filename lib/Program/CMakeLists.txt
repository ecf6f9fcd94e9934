file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(AccProgram STATIC ${sources})
target_link_libraries(AccProgram PUBLIC AccSupport PRIVATE cereal::cereal)
