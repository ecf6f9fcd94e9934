add_executable(acc-runtime-cuda
  Attentions.cpp
  Claims.cpp
  Collectives.cpp
  Convolutions.cpp
  CudaDevice.cpp
  Graphs.cpp
  GroupedMatmuls.cpp
  HostCopies.cpp
  Kernels.cpp
  Libraries.cpp
  Machine.cpp
  Matmuls.cpp
  Resources.cpp
  Timeline.cpp
  Timing.cpp
  Uploader.cpp
  Versions.cpp
  Watchdog.cpp
  check/AttentionComparison.cpp
  check/Bench.cpp
  check/CollectiveComparison.cpp
  check/ConvolutionComparison.cpp
  check/Examination.cpp
  check/GroupedComparison.cpp
  check/KernelComparison.cpp
  check/MatmulComparison.cpp
  check/UsualCalls.cpp
  check/Verdicts.cpp)
target_include_directories(acc-runtime-cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(acc-runtime-cuda SYSTEM PRIVATE ${ACC_CUDNN_FRONTEND})
target_link_libraries(acc-runtime-cuda PRIVATE
  AccRuntime CUDA::cudart CUDA::cublasLt CUDA::nvrtc acc::cudnn acc::nccl ${CMAKE_DL_LIBS})
# CUDA::nvrtc drags the driver's library in, and without a driver we could not even say so.
target_link_options(acc-runtime-cuda PRIVATE LINKER:--as-needed)

# cuDNN's front end is large, and runs only at start-up: build it as quickly as it allows.
set_source_files_properties(Attentions.cpp Convolutions.cpp GroupedMatmuls.cpp PROPERTIES
  COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB
  COMPILE_OPTIONS -O0)
