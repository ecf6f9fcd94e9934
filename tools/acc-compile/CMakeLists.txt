add_executable(acc-compile Main.cpp)
target_link_libraries(acc-compile PRIVATE AccDriver)
