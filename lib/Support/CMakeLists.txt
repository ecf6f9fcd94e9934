add_library(AccSupport STATIC Error.cpp Files.cpp Flags.cpp Text.cpp)
