acc_compiler_library(AccSimulator Hosting.cpp Main.cpp Threads.cpp)
target_include_directories(AccSimulator PRIVATE ${PROJECT_SOURCE_DIR}/lib/Codegen)
target_link_libraries(AccSimulator PUBLIC AccCodegen)

add_executable(acc-simulate-gpu $<TARGET_OBJECTS:AccSimulator>)
target_link_libraries(acc-simulate-gpu PRIVATE AccCodegen)
