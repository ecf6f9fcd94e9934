// What a CUDA build of PyTorch asks of a GPU that it only keeps tensors on. A script then takes its
// branches for CUDA, as on a real machine. PyTorch's own kernels cannot run.

#include "Fault.h"
#include "Memory.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

using namespace acc::emulator;

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *flags, int *active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *) { return cudaSuccess; }

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, cudaMemcpyKind kind) {
  cudaMemcpyAsync(dst, src, count, kind, nullptr);
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned) {
  return cudaMallocHost(pHost, size);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr) {
  *attributes = {.type = isOnDevice(ptr)    ? cudaMemoryTypeDevice
                         : isPinned(ptr, 1) ? cudaMemoryTypeHost
                                            : cudaMemoryTypeUnregistered};
  return cudaSuccess;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): nvcc's name.
extern "C" int __cudaLaunchKernel() { fault("kernels that nvcc has compiled are not emulated"); }
