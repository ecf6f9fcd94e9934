#include "Gpu.h"

#include "Fault.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>

namespace acc::emulator {
namespace {

constexpr const char *gpuName = "Emulated GPU";
constexpr int multiprocessors = 132;

int current = 0;

int64_t setting(const char *name, int64_t otherwise) {
  const char *value = std::getenv(name);
  return value ? std::stoll(value) : otherwise;
}

int capability() { return static_cast<int>(setting("ACC_EMULATED_SM", 90)); }

/// What cuDNN's choice of kernels depends on, besides the capability.
int sharedBytesOfBlock() {
  int major = capability() / 10;
  return 1024 * (capability() == 80 ? 163 : major == 9 || major == 10 ? 227 : 99);
}

int countGpus() {
  auto count = static_cast<int>(setting("ACC_EMULATED_GPUS", 1));
  const char *visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!visible)
    return count;
  auto listed = static_cast<int>(std::ranges::count(std::string_view(visible), ',')) + 1;
  return *visible ? std::min(count, listed) : 0;
}

} // namespace

int currentGpu() { return current; }
int64_t capacity() { return setting("ACC_EMULATED_BYTES", int64_t{80} << 30); }
bool isDry() { return setting("ACC_EMULATED_DRY", 0) != 0; }

std::string describeForCudnn() {
  return text(R"({"deviceName": ")", gpuName, R"(", "deviceVer": )", capability() * 10,
              R"(, "driverVer": )", CUDART_VERSION, R"(, "totalGlobalMem": )", capacity(),
              R"(, "multiProcessorCount": )", multiprocessors, R"(,
    "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "l2CacheSize": 52428800,
    "warpSize": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32,
    "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
    "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152,
    "reservedSharedMemoryPerBlock": 1024, "maxSharedMemoryPerBlockOptin": )",
              sharedBytesOfBlock(), '}');
}

} // namespace acc::emulator

using namespace acc::emulator;

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  *driverVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  *count = countGpus();
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  require(device >= 0 && device < countGpus(), "there is no GPU ", device);
  current = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
  *device = current;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
  *prop = {};
  std::strncpy(prop->name, gpuName, sizeof prop->name - 1);
  prop->major = capability() / 10;
  prop->minor = capability() % 10;
  prop->multiProcessorCount = multiprocessors;
  prop->totalGlobalMem = capacity();
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

// The driver's API, through which acc-compile looks for GPUs.

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int *count) {
  *count = countGpus();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  bool isMajor = attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  require(isMajor || attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, "attribute ", attrib,
          " is not emulated");
  *pi = isMajor ? capability() / 10 : capability() % 10;
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
  *bytes = capacity();
  return CUDA_SUCCESS;
}
