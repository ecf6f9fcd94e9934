# Named as the driver is, so that once it is preloaded, whoever looks for the driver finds it.
add_library(acc-gpu-emulator SHARED
  CublasLt.cpp
  Cudnn.cpp
  CudnnDriver.cpp
  CudnnGraph.cpp
  Gpu.cpp
  Kernels.cpp
  Memory.cpp
  Nccl.cpp
  Numbers.cpp
  Operations.cpp
  Ptx.cpp
  PyTorch.cpp
  Schedule.cpp
  Streams.cpp)
set_target_properties(acc-gpu-emulator PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
target_link_libraries(acc-gpu-emulator PUBLIC AccCuda13)

find_package(GTest REQUIRED)
add_executable(acc-emulator-tests EmulatorTest.cpp)
set_property(TARGET acc-emulator-tests APPEND PROPERTY INSTALL_RPATH $ORIGIN/../emulator ${acc_prefix}/lib)
target_link_libraries(acc-emulator-tests PRIVATE acc-gpu-emulator GTest::gtest_main)
