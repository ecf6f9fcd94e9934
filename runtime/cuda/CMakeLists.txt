set(sources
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
  Loading.cpp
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

function(acc_cuda_runtime name major)
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE ${ACC_CUDNN_FRONTEND} ${ACC_NVTX})
  target_link_libraries(${name} PRIVATE AccRuntime AccCuda${major})
  target_link_options(${name} PRIVATE LINKER:--unresolved-symbols=ignore-all,-z,lazy) # See Loading.cpp.
  # Beside a wheel are NVIDIA's own, which PyTorch brings.
  set(folders cu13 cublas cuda_nvrtc cuda_runtime cudnn nccl)
  list(TRANSFORM folders REPLACE ".+" "$ORIGIN/../../nvidia/\\0/lib")
  set_property(TARGET ${name} APPEND PROPERTY INSTALL_RPATH ${folders})
endfunction()
acc_cuda_runtime(acc-runtime-cuda 13)
acc_cuda_runtime(acc-runtime-cuda12 12)
set_target_properties(acc-runtime-cuda12 PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # Lint each file once.

# cuDNN's front end is large, and runs only at start-up: build it as quickly as it allows.
set_source_files_properties(Attentions.cpp Convolutions.cpp GroupedMatmuls.cpp PROPERTIES
  COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB
  COMPILE_OPTIONS -O0)
