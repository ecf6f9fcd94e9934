# NVIDIA's libraries are the user's, so a build needs only their headers.

option(ACC_CUDA "Build the CUDA runtimes" ON)
if(NOT ACC_CUDA)
  return()
endif()

acc_path_from_wheel(ACC_CUDNN_FRONTEND "the folder of cudnn_frontend.h"
  PACKAGE nvidia-cudnn-frontend==1.35.1
  SHA256 77087c5d4a61f4a2003b754bd4a6d5033ae817dfa3affb07300a562940b2e219
  MEMBER include)
acc_path_from_wheel(ACC_NVTX "the folder of nvtx3/"
  PACKAGE nvidia-nvtx==13.0.85
  SHA256 4936d1d6780fbe68db454f5e72a42ff64d1fd6397df9f363ae786930fd5c1cd4
  MEMBER nvidia/cu13/include)

foreach(major 12 13)
  add_library(AccCuda${major} INTERFACE)
  set(headers ${ACC_TOOLCHAIN}/cuda${major}/targets/x86_64-linux/include)
  target_include_directories(AccCuda${major} SYSTEM INTERFACE ${headers} ${headers}/cccl)
endforeach()
