#include "acc/Target/Gpus.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <charconv>
#include <dlfcn.h>

namespace acc {

namespace {

// From cuda.h, which the compiler is built without.
constexpr int computeCapabilityMajor = 75;
constexpr int computeCapabilityMinor = 76;

template <typename... Arguments>
bool call(void *driver, const char *name, Arguments... arguments) {
  auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  return function && function(arguments...) == 0;
}

} // namespace

int capabilityOf(std::string_view arch) {
  constexpr std::string_view prefix = "sm_";
  int capability = 0;
  if (arch.starts_with(prefix))
    std::from_chars(arch.begin() + prefix.size(), arch.end(), capability);
  return arch == text(prefix, capability) ? capability : 0;
}

void requireSupported(std::string_view arch) {
  if (capabilityOf(arch) < oldestCapability)
    throw InputError(text("this machine's GPU is ", arch, ", and acc needs sm_", oldestCapability,
                          " or later; use --target cpu"));
}

Gpus findGpus() {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  int count = 0;
  int device = 0;
  int major = 0;
  int minor = 0;
  size_t bytes = 0;
  if (!driver || !call(driver, "cuInit", 0U) || !call(driver, "cuDeviceGetCount", &count) ||
      !call(driver, "cuDeviceGet", &device, 0) ||
      !call(driver, "cuDeviceGetAttribute", &major, computeCapabilityMajor, device) ||
      !call(driver, "cuDeviceGetAttribute", &minor, computeCapabilityMinor, device) ||
      !call(driver, "cuDeviceTotalMem_v2", &bytes, device))
    return {};
  return {count, text("sm_", major, minor), static_cast<int64_t>(bytes)};
}

} // namespace acc
