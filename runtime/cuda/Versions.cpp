#include "Versions.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nccl.h>

#include <array>
#include <dlfcn.h>
#include <vector>

namespace acc::runtime::cuda {
namespace {

/// A library counts its releases as 10000 major + 100 minor + patch.
struct Library {
  const char *name;
  int64_t version, oldest;
  /// One of its functions, by which its file is found.
  const char *function;
};

std::string formatLibrary(int64_t version) {
  return text(version / 10000, '.', version / 100 % 100, '.', version % 100);
}

std::string formatCuda(int version) { return text(version / 1000, '.', version % 1000 / 10); }

int driverVersion() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

std::array<Library, 3> libraries() {
  int nccl = 0;
  ncclGetVersion(&nccl);
  // cuDNN's front end knows of faults in attention before 9.10.2. PyTorch 2.10 brings that one,
  // with cuBLASLt 12.8.
  return {{{"cuDNN", static_cast<int64_t>(cudnnGetVersion()), 91002, "cudnnCreate"},
           {"cuBLASLt", static_cast<int64_t>(cublasLtGetVersion()), 120800, "cublasLtCreate"},
           {"NCCL", nccl, 21900, "ncclAllReduce"}}};
}

std::string fileOf(const Library &library) {
  Dl_info found{};
  return dladdr(dlsym(RTLD_DEFAULT, library.function), &found) != 0 ? found.dli_fname : "";
}

} // namespace

std::string cudnnVersion() { return formatLibrary(static_cast<int64_t>(cudnnGetVersion())); }
std::string cublasVersion() { return formatLibrary(static_cast<int64_t>(cublasLtGetVersion())); }

std::string describeVersions() {
  std::string line = text("a driver for CUDA ", formatCuda(driverVersion()));
  for (const Library &library : libraries())
    line += text(", ", library.name, ' ', formatLibrary(library.version));
  return line;
}

void checkDriver() {
  constexpr std::string_view advice = "; or use --target cpu";
  // Any driver of the same major release will do.
  constexpr int oldest = CUDART_VERSION / 1000 * 1000;
  int driver = driverVersion();
  if (driver == 0)
    throw InputError(text("this program was compiled for CUDA, but libcuda.so.1 is not on the "
                          "library path: install NVIDIA's driver",
                          advice));
  if (driver < oldest)
    throw InputError(text("this program needs CUDA ", formatCuda(oldest),
                          ", but the driver supports ", formatCuda(driver), ": update it", advice));
}

void checkLibraries() {
  std::vector<std::string> complaints;
  for (const Library &library : libraries())
    if (library.version < library.oldest)
      complaints.push_back(text(library.name, ' ', formatLibrary(library.version), " in ",
                                fileOf(library), " is too old: acc needs ",
                                formatLibrary(library.oldest), " or later"));
  if (!complaints.empty())
    throw InputError(
        text(join(complaints, "; "), ". Update it, or put a newer one first in LD_LIBRARY_PATH"));
}

} // namespace acc::runtime::cuda
