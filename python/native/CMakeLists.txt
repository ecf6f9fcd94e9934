# acc.script.native, which the package finds beside the tools.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(acc-native MODULE ${sources})
target_link_libraries(acc-native PRIVATE Python3::Module)
target_compile_definitions(acc-native PRIVATE Py_LIMITED_API=0x030b0000)
# Python's objects have a header before their own fields, which is not standard layout.
target_compile_options(acc-native PRIVATE -flto -fno-plt -Wno-invalid-offsetof)
target_link_options(acc-native PRIVATE -flto)
set_target_properties(acc-native PROPERTIES
  PREFIX "" OUTPUT_NAME native.abi3 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/acc
  CXX_VISIBILITY_PRESET hidden)
