add_executable(acc-launch Main.cpp Options.cpp Program.cpp Script.cpp ScriptJob.cpp)
target_link_libraries(acc-launch PRIVATE AccJob AccProgram)
