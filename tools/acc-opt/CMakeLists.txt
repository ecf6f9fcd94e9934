add_executable(acc-opt Main.cpp)
target_link_libraries(acc-opt PRIVATE AccPasses)
