#include "Machine.h"

#include "Resources.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <charconv>
#include <unistd.h>

namespace acc::runtime::cuda {
namespace {

std::string formatVersion(int version) { return text(version / 1000, '.', version % 1000 / 10); }

int countGpus() {
  constexpr std::string_view advice = "; or compile again with --target cpu";
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    throw InputError(text("this program was compiled for CUDA, but libcuda.so.1 is not on the "
                          "library path: install NVIDIA's driver",
                          advice));

  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver)
    throw InputError(text("this program needs CUDA ", formatVersion(CUDART_VERSION),
                          ", but the driver supports ", formatVersion(driver), ": update it",
                          advice));
  if (status != cudaSuccess || count == 0)
    throw InputError(text("this program was compiled for CUDA, but no GPU can be used (",
                          cudaGetErrorString(status), "): check CUDA_VISIBLE_DEVICES", advice));
  return count;
}

/// PTX runs on its own generation and all later ones, unless a suffix ties it down: `a` to that
/// very chip, `f` to its family.
bool runsOn(std::string_view arch, int capability) {
  constexpr std::string_view prefix = "sm_";
  int needed = 0;
  if (arch.starts_with(prefix))
    std::from_chars(arch.begin() + prefix.size(), arch.end(), needed);
  if (needed == 0)
    return false;
  if (arch.ends_with('a'))
    return capability == needed;
  return capability >= needed && (!arch.ends_with('f') || capability / 10 == needed / 10);
}

void checkGpu(const program::Program &program, int gpu, int64_t bytes) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "asking for a GPU's properties");
  std::string name = text("GPU ", gpu, " (", properties.name, ")");

  int capability = properties.major * 10 + properties.minor;
  if (!runsOn(program.arch, capability))
    throw InputError(text("this program was compiled for ", program.arch, ", which ", name,
                          " cannot run; compile again with --arch sm_", capability));

  auto memory = static_cast<int64_t>(properties.totalGlobalMem);
  if (bytes > memory)
    throw InputError(
        text("this program needs ", formatBytes(bytes), " on ", name, ", which has ",
             formatBytes(memory),
             "; compile again here, or with --memory-limit, to see the flags that fit"));
}

/// Pinned memory cannot be swapped out.
void checkHostMemory(int64_t bytes) {
  int64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (bytes > memory)
    throw InputError(text("this program offloads ", formatBytes(bytes), ", but the machine has ",
                          formatBytes(memory),
                          "; offload less, or shard the state over more "
                          "machines with --strategy fsdp"));
}

} // namespace

void selectGpu(const Placement &placement) {
  check(cudaSetDevice(static_cast<int>(placement.localRank % countGpus())), "opening the GPU");
}

std::string describeGpu() {
  int gpu = 0;
  cudaDeviceProp properties{};
  check(cudaGetDevice(&gpu), "asking about the GPU");
  check(cudaGetDeviceProperties(&properties, gpu), "asking about the GPU");
  return text(properties.name, " with ", properties.multiProcessorCount, " multiprocessors");
}

bool gpusAreShared(const Placement &placement) { return placement.localRanks > countGpus(); }

} // namespace acc::runtime::cuda

int64_t acc::runtime::roomForArena(const Placement &placement) {
  constexpr int64_t forLibraries = int64_t{3} << 30;
  cuda::selectGpu(placement);
  size_t free = 0;
  size_t total = 0;
  cuda::check(cudaMemGetInfo(&free, &total), "asking for the GPU's free memory");
  int64_t sharers = (placement.localRanks + cuda::countGpus() - 1) / cuda::countGpus();
  auto share = static_cast<int64_t>(std::min<size_t>(free, total / sharers));
  return share - std::min(forLibraries, share / 4);
}

void acc::runtime::checkMachine(const program::Program &program, const Functions &functions,
                                const Placement &placement) {
  int gpus = cuda::countGpus();
  if (placement.localRanks > gpus && !placement.shareGpu)
    throw InputError(text(placement.localRanks, " ranks need a GPU each, but this machine shows ",
                          gpus, "; launch with -n ", gpus, ", or with --share-gpu"));
  cuda::checkHostMemory(placement.localRanks * hostBytes(functions));
  // Ranks are dealt to the GPUs in turn.
  for (int gpu = 0; gpu < std::min<int64_t>(gpus, placement.localRanks); ++gpu)
    cuda::checkGpu(program, gpu,
                   (placement.localRanks - gpu + gpus - 1) / gpus * arenaBytes(functions));
}
