add_library(AccProgram STATIC Bundle.cpp Program.cpp Serialize.cpp)
target_link_libraries(AccProgram PUBLIC AccSupport)
