file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(AccTarget STATIC ${sources})
target_link_libraries(AccTarget PUBLIC AccProgram PRIVATE ${CMAKE_DL_LIBS})
