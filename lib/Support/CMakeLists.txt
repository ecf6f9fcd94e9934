add_library(AccSupport STATIC
  Error.cpp Files.cpp Flags.cpp Gpus.cpp Python.cpp TemporaryFolder.cpp Text.cpp Version.cpp)
set_source_files_properties(Python.cpp PROPERTIES
  COMPILE_DEFINITIONS ACC_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
set_source_files_properties(Version.cpp PROPERTIES
  COMPILE_DEFINITIONS ACC_VERSION="${PROJECT_VERSION}")
