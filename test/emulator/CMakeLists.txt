include(CheckCXXSourceCompiles)
block()
  set(CMAKE_REQUIRED_INCLUDES ${ACC_CUDNN_INCLUDE_DIR})
  check_cxx_source_compiles([[
    #include <cudnn_version.h>
    int main() { static_assert(CUDNN_VERSION >= 91900); }]] ACC_CUDNN_PLANS_WITHOUT_GPU)
endblock()
if(NOT ACC_CUDNN_PLANS_WITHOUT_GPU)
  message(STATUS "GPU emulator: not built; it needs cuDNN 9.19 or later")
  return()
endif()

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
target_include_directories(acc-gpu-emulator SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${ACC_CUDNN_INCLUDE_DIR} ${ACC_NCCL_INCLUDE_DIR})
target_link_libraries(acc-gpu-emulator PRIVATE ${CMAKE_DL_LIBS})

find_package(GTest REQUIRED)
add_executable(acc-emulator-tests EmulatorTest.cpp)
target_include_directories(acc-emulator-tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(acc-emulator-tests PRIVATE acc-gpu-emulator GTest::gtest_main)
