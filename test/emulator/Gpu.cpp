#include "Gpu.h"

#include "Fault.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>
#include <dlfcn.h>
#include <numeric>
#include <vector>

namespace acc::emulator {
namespace {

constexpr const char *gpuName = "Emulated GPU";
constexpr int multiprocessors = 132;

int current = 0;

/// What cuDNN's choice of kernels depends on, besides the capability.
int sharedBytesOfBlock() {
  int major = capability() / 10;
  return 1024 * (capability() == 80 ? 163 : major == 9 || major == 10 ? 227 : 99);
}

/// The machine's GPUs that the process sees, in its own order.
std::vector<int> visibleGpus() {
  std::vector<int> present(isWalledOff() ? 1 : setting("ACC_EMULATED_GPUS", 1));
  std::iota(present.begin(), present.end(), setting("ACC_EMULATED_CGROUP", 0));
  const char *listed = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!listed)
    return present;
  std::vector<int> visible;
  std::istringstream list(listed);
  for (size_t number = 0; list >> number && number < present.size(); list.ignore())
    visible.push_back(present[number]);
  return visible;
}

int countGpus() { return static_cast<int>(visibleGpus().size()); }

// A GPU that computes nothing would fail every comparison.
[[gnu::constructor]] void skipCheckIfDry() {
  if (isDry())
    setenv("ACC_GPU_CHECK", "off", /*replace=*/1);
}

} // namespace

int64_t setting(const char *name, int64_t otherwise) {
  const char *value = std::getenv(name);
  return value ? std::stoll(value) : otherwise;
}

bool isBroken(std::string_view part) {
  const char *broken = std::getenv("ACC_EMULATED_FAULT");
  return broken && broken == part;
}

int currentGpu() { return visibleGpus().at(current); }
int capability() { return static_cast<int>(setting("ACC_EMULATED_SM", 90)); }
bool isWalledOff() { return setting("ACC_EMULATED_CGROUP", -1) >= 0; }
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
  *driverVersion = static_cast<int>(setting("ACC_EMULATED_DRIVER", CUDART_VERSION));
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  // PyTorch's kernels cannot run here, and it has to compute the tests' references.
  bool isHidden = setting("ACC_EMULATED_PYTORCH", 0) == 0 &&
                  dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  *count = isHidden ? 0 : countGpus();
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
  prop->uuid.bytes[0] = static_cast<char>(1 + visibleGpus().at(device));
  prop->major = capability() / 10;
  prop->minor = capability() % 10;
  prop->multiProcessorCount = multiprocessors;
  prop->totalGlobalMem = capacity();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device) {
  // Both interfaces number the attributes alike.
  cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(attr), device);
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
