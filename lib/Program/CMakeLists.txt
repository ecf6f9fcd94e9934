add_library(AccProgram STATIC
  Bundle.cpp CallKinds.cpp Isolation.cpp Program.cpp Serialize.cpp Workspaces.cpp)
target_link_libraries(AccProgram PUBLIC AccSupport)
