add_executable(acc-merge Main.cpp)
target_link_libraries(acc-merge PRIVATE AccRuntime)
