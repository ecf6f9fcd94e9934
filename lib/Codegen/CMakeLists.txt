acc_compiler_library(AccCodegen
  Elements.cpp
  EmitProgram.cpp
  Grid.cpp
  Indexing.cpp
  Kernels.cpp
  Linking.cpp
  Lowering.cpp
  Scalars.cpp
  Skeletons.cpp)
target_link_libraries(AccCodegen PUBLIC AccIR AccProgram AccSupport)
