add_library(AccSupport STATIC Error.cpp Files.cpp Flags.cpp Python.cpp Text.cpp)
set_source_files_properties(Python.cpp PROPERTIES
  COMPILE_DEFINITIONS ACC_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
