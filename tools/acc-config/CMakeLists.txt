add_executable(acc-config Environment.cpp Main.cpp Questions.cpp SelfTest.cpp)
target_link_libraries(acc-config PRIVATE AccConfig AccJob)
target_compile_options(acc-config PRIVATE -O0)
