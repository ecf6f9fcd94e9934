find_path(ACC_YAML_INCLUDE_DIR yaml-cpp/yaml.h REQUIRED)
# The archive comes first, so that installed tools need no such library.
find_library(ACC_YAML NAMES libyaml-cpp.a yaml-cpp REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(AccConfig STATIC ${sources})
target_include_directories(AccConfig SYSTEM PRIVATE ${ACC_YAML_INCLUDE_DIR})
target_link_libraries(AccConfig PUBLIC AccTarget PRIVATE ${ACC_YAML})
# It runs once, on a few lines of text.
target_compile_options(AccConfig PRIVATE -O0)
