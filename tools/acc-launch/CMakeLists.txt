add_executable(acc-launch Main.cpp Script.cpp Supervisor.cpp)
target_link_libraries(acc-launch PRIVATE AccJob AccProgram)
