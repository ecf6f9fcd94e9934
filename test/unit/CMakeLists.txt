find_package(GTest REQUIRED)

add_executable(acc-unit-tests
  AllocatorTest.cpp
  ArrayFileTest.cpp
  AttentionTest.cpp
  BatchesTest.cpp
  ChoicesTest.cpp
  CollectivesTest.cpp
  ConvolutionTest.cpp
  DatasetTest.cpp
  ExecutorTest.cpp
  Fixtures.cpp
  LaunchTest.cpp
  Main.cpp
  MatmulTest.cpp
  OnnxModelTest.cpp
  OptionsTest.cpp
  ProfileTest.cpp
  ProgramTest.cpp
  RunTest.cpp
  ShardTest.cpp
  StoreTest.cpp
  SupportTest.cpp
  ToyJob.cpp)
target_link_libraries(acc-unit-tests PRIVATE AccCpu GTest::gmock ZLIB::ZLIB)
target_precompile_headers(acc-unit-tests PRIVATE <filesystem> <gmock/gmock.h>)
# The tests' own code needs no speed, and builds several times faster this way.
target_compile_options(acc-unit-tests PRIVATE -O0)

add_dependencies(acc-unit-tests acc-tools)
target_compile_definitions(acc-unit-tests PRIVATE
  ACC_LAUNCH="$<TARGET_FILE:acc-launch>" ACC_RUNTIME="$<TARGET_FILE:acc-runtime-cpu>"
  ACC_START="$<TARGET_FILE:acc-start>")
set_property(TARGET acc-unit-tests APPEND PROPERTY INSTALL_RPATH ${acc_prefix}/lib) # For GoogleTest.
