// What cuDNN asks of the driver while it plans. It compiles its kernels, and they are never run.

#include "Fault.h"

extern "C" {

int cuLibraryLoadData(void **library) {
  *library = static_cast<void *>(library);
  return 0;
}

int cuLibraryGetKernel(void **kernel) {
  *kernel = static_cast<void *>(kernel);
  return 0;
}

int cuLibraryUnload() { return 0; }

int cuGetErrorString(int, const char **description) {
  *description = "an emulated error";
  return 0;
}

/// A version too old for the copy of CUDA's runtime inside cuDNN, which then asks nothing more.
int cuDriverGetVersion(int *version) {
  *version = 0;
  return 0;
}

/// NVRTC asks for the driver's cache of kernels, and compiles without one.
int cuGetExportTable(const void **table) {
  constexpr int notSupported = 801;
  *table = nullptr;
  return notSupported;
}

// cuDNN only checks that these exist.
#define ACC_UNUSED(name)                                                                           \
  int name() { acc::emulator::fault(#name " is not emulated"); }
ACC_UNUSED(cuCtxGetCurrent)
ACC_UNUSED(cuCtxGetLimit)
ACC_UNUSED(cuCtxPopCurrent)
ACC_UNUSED(cuCtxPushCurrent)
ACC_UNUSED(cuGetErrorName)
ACC_UNUSED(cuKernelGetAttribute)
ACC_UNUSED(cuKernelSetAttribute)
ACC_UNUSED(cuLaunchCooperativeKernel)
ACC_UNUSED(cuLaunchKernel)
ACC_UNUSED(cuLaunchKernelEx)
ACC_UNUSED(cuLibraryLoadFromFile)
ACC_UNUSED(cuLinkAddData)
ACC_UNUSED(cuLinkComplete)
ACC_UNUSED(cuLinkCreate)
ACC_UNUSED(cuLinkDestroy)
ACC_UNUSED(cuOccupancyMaxPotentialClusterSize)
ACC_UNUSED(cuStreamGetCtx)
}
