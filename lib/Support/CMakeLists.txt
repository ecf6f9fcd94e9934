add_library(AccSupport STATIC
  Cache.cpp Checksum.cpp Connection.cpp Error.cpp Files.cpp Flags.cpp Python.cpp
  Runtimes.cpp TemporaryFolder.cpp Text.cpp Version.cpp)
find_library(ACC_LIBDEFLATE deflate REQUIRED)
target_link_libraries(AccSupport
  PUBLIC nlohmann_json::nlohmann_json Threads::Threads PRIVATE ${ACC_LIBDEFLATE})
set_source_files_properties(Python.cpp PROPERTIES
  COMPILE_DEFINITIONS ACC_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
set_source_files_properties(Version.cpp PROPERTIES
  COMPILE_DEFINITIONS ACC_VERSION="${PROJECT_VERSION}")

add_custom_target(AccBuildId
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/BuildId.inc
          -P ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake
  BYPRODUCTS BuildId.inc)
add_dependencies(AccSupport AccBuildId)
target_include_directories(AccSupport PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
