find_library(ACC_YAML libyaml-cpp.a REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(AccConfig STATIC ${sources})
target_link_libraries(AccConfig PUBLIC AccTarget PRIVATE ${ACC_YAML})
# It runs once, on a few lines of text.
target_compile_options(AccConfig PRIVATE -O0)
