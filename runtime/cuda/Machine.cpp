#include "Machine.h"

#include "Resources.h"
#include "Versions.h"
#include "acc/Program/Workspaces.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "acc/Target/Gpus.h"

#include <algorithm>
#include <unistd.h>

namespace acc::runtime::cuda {
namespace {

int capabilityOf(const cudaDeviceProp &gpu) { return gpu.major * 10 + gpu.minor; }

/// Ranks are dealt to the GPUs in turn. Under srun, this process may see only its own.
std::vector<int> gpusOfRanks(const Placement &placement) {
  int count = countGpus();
  std::vector<int> gpus;
  for (int64_t rank = 0; rank < placement.localRanks; ++rank)
    if (!placement.isLaunchedExternally || rank == placement.localRank ||
        placement.localRanks <= count)
      gpus.push_back(static_cast<int>(rank % count));
  return gpus;
}

void checkGpu(const program::Program &program, int gpu, int64_t bytes) {
  cudaDeviceProp properties = propertiesOf(gpu);
  std::string name = text("GPU ", gpu, " (", properties.name, ")");
  // PTX runs on its own generation and all later ones.
  if (int capability = capabilityOf(properties); capability < acc::capabilityOf(program.arch))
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

/// What the user has left a script's rank of a GPU that other jobs use too.
int64_t allowedArenaBytes() {
  std::optional<std::string> given = environment("ACC_GPU_ARENA");
  try {
    return given ? parseBytes(*given) : INT64_MAX;
  } catch (const InputError &error) {
    throw InputError(text("ACC_GPU_ARENA: ", error.what()));
  }
}

} // namespace

int countGpus() {
  checkDriver();
  int count = 0;
  if (cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess || count == 0)
    throw InputError(text("this program was compiled for CUDA, but no GPU can be used (",
                          cudaGetErrorString(status),
                          "): check CUDA_VISIBLE_DEVICES; or use --target cpu"));
  return count;
}

int selectGpu(const Placement &placement) {
  auto gpu = static_cast<int>(placement.localRank % countGpus());
  check(cudaSetDevice(gpu), "opening the GPU");
  return gpu;
}

cudaDeviceProp propertiesOf(int gpu) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "asking about the GPU");
  return properties;
}

std::string describeGpu() {
  int gpu = 0;
  check(cudaGetDevice(&gpu), "asking about the GPU");
  cudaDeviceProp properties = propertiesOf(gpu);
  return text(properties.name, " with ", properties.multiProcessorCount, " multiprocessors");
}

} // namespace acc::runtime::cuda

std::string acc::runtime::describeLibraries() {
  requireSupported(text("sm_", cuda::capabilityOf(cuda::propertiesOf(cuda::selectGpu({})))));
  cuda::checkLibraries();
  return cuda::describeVersions();
}

std::vector<std::string> acc::runtime::flagsForMachine(const program::Program &program,
                                                       const Placement &placement) {
  int capability = INT32_MAX;
  size_t bytes = SIZE_MAX;
  for (int gpu : cuda::gpusOfRanks(placement)) {
    cudaDeviceProp properties = cuda::propertiesOf(gpu);
    requireSupported(text("sm_", cuda::capabilityOf(properties)));
    capability = std::min(capability, cuda::capabilityOf(properties));
    bytes = std::min(bytes, properties.totalGlobalMem);
  }
  if (capability == capabilityOf(program.arch))
    return {};
  return {text("--arch=sm_", capability), text("--gpu-bytes=", bytes)};
}

int64_t acc::runtime::roomForArena(const program::Program &program, int64_t sharers,
                                   int64_t limit) {
  // The libraries load their code as they go, and so does each new function.
  constexpr int64_t forCode = int64_t{2} << 30;
  size_t free = 0;
  size_t total = 0;
  cuda::check(cudaMemGetInfo(&free, &total), "asking for the GPU's free memory");
  auto share = static_cast<int64_t>(std::min<size_t>(free, total / sharers));
  int64_t planned = std::min(share - std::min(forCode, share / 4), limit);
  int64_t ofNccl = program::bytesOfCommunicators(program.mesh);
  if (planned <= ofNccl)
    throw InputError(text("out of memory: each device has ", formatBytes(planned),
                          ", and NCCL alone needs ", formatBytes(ofNccl)));
  return std::min(planned - ofNccl, cuda::allowedArenaBytes());
}

void acc::runtime::checkMachine(const program::Program &program, const Functions &functions,
                                const Placement &placement) {
  int count = cuda::countGpus();
  cuda::checkLibraries();
  std::vector<int> gpus = cuda::gpusOfRanks(placement);
  if (std::ssize(gpus) > count && !placement.shareGpu)
    throw InputError(text(placement.localRanks, " ranks need a GPU each, but this machine shows ",
                          count, "; launch with -n ", count, ", or with --share-gpu"));
  if (program.offloadFolder.empty())
    cuda::checkHostMemory(placement.localRanks * hostBytes(functions));
  int64_t ofRank = arenaBytes(functions) + program::bytesOfCommunicators(program.mesh);
  for (int gpu = 0; gpu < count; ++gpu)
    if (int64_t ranks = std::ranges::count(gpus, gpu); ranks > 0)
      cuda::checkGpu(program, gpu, ranks * ofRank);
}
