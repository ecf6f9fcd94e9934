add_executable(acc-launch Configure.cpp Main.cpp Options.cpp Program.cpp Script.cpp ScriptJob.cpp)
target_link_libraries(acc-launch PRIVATE AccConfig AccJob AccProgram)
