add_library(faulty-plugin MODULE FaultyPlugin.cpp)
set_target_properties(faulty-plugin PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(faulty-plugin PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(faulty-plugin PRIVATE ${CMAKE_DL_LIBS})
