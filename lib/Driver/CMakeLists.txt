acc_compiler_library(AccDriver
  Defaults.cpp
  Diagnostics.cpp
  Driver.cpp
  Gpus.cpp
  Options.cpp
  Packaging.cpp
  Pipeline.cpp
  Plan.cpp)
target_link_libraries(AccDriver PUBLIC AccCodegen AccImport AccPasses)
