// Loads kernels, and runs their grids a warp at a time.

#include "Fault.h"
#include "Gpu.h"
#include "Operations.h"
#include "Streams.h"

#include <algorithm>
#include <cstring>
#include <memory>

namespace acc::emulator::ptx {
namespace {

struct Step {
  /// A warp's threads go through an exchange and a barrier together.
  enum class Kind : uint8_t { Plain, Exchange, Barrier, Branch, Return };

  Kind kind;
  Operation operation;
};

struct Loaded {
  explicit Loaded(std::string_view source) : kernel(parse(source)) {
    using enum Step::Kind;
    for (const Instruction &instruction : kernel.instructions) {
      const std::string &name = instruction.words[0];
      if (name == "bra" || name == "ret" || name == "bar")
        steps.push_back({name == "bra" ? Branch : name == "ret" ? Return : Barrier});
      else
        steps.push_back({name == "shfl" || name == "vote" ? Exchange : Plain,
                         operationOf(instruction, kernel.name)});
    }
  }

  Kernel kernel;
  std::vector<Step> steps;
  int64_t runs = 0;
};

/// A warp whose threads may have taken different branches. The ones that are furthest behind run,
/// so that they meet again.
class RunningWarp {
public:
  RunningWarp(const Loaded &code, std::span<std::byte> parameters, std::span<std::byte> shared)
      : code(code), warp{.parameters = parameters, .shared = shared} {
    const Kernel &kernel = code.kernel;
    warp.registers.resize(kernel.registers.size());
    warp.local.resize(kernel.bytes.contains("local") ? kernel.bytes.at("local") * warpSize : 0);
    for (auto [number, bits] : kernel.constants)
      warp.registers[number].fill(bits);
  }

  void start(uint32_t firstThread, uint32_t threads, uint32_t blockX, uint32_t blockY) {
    auto set = [&](const std::string &name, uint32_t value, uint32_t step) {
      if (auto found = code.kernel.registers.find(name); found != code.kernel.registers.end())
        for (int lane = 0; lane < warpSize; ++lane)
          warp.registers[found->second][lane] = value + lane * step;
    };
    set("%tid.x", firstThread, 1);
    set("%ctaid.x", blockX, 0);
    set("%ctaid.y", blockY, 0);
    alive = ~Lanes{0} >> (warpSize - std::min<uint32_t>(threads - firstThread, warpSize));
    paths = {{0, alive}};
    stepsLeft = mostSteps;
  }

  /// False if it has ended instead.
  bool runToBarrier() {
    while (!paths.empty()) {
      auto path = std::ranges::find_if(
          paths, [&](const auto &path) { return !waitsForOthers(path.first, path.second); });
      require(path != paths.end(), "threads of ", code.kernel.name,
              " wait for each other for ever");
      auto [at, lanes] = *path;
      paths.erase(path);
      if (follow(at, lanes))
        return true;
    }
    return false;
  }

private:
  bool waitsForOthers(size_t at, Lanes lanes) const {
    Step::Kind kind = code.steps[at].kind;
    return lanes != alive && (kind == Step::Kind::Exchange || kind == Step::Kind::Barrier);
  }

  Lanes passingGuard(const Instruction &instruction, Lanes lanes) const {
    if (!instruction.guard)
      return lanes;
    Lanes set = 0;
    for (int lane = 0; lane < warpSize; ++lane)
      set |= (warp.registers[*instruction.guard][lane] & 1) << lane;
    return lanes & (instruction.guardIsNegated ? ~set : set);
  }

  void park(size_t at, Lanes lanes) {
    if (lanes != 0)
      paths[at] |= lanes;
  }

  /// Runs the threads until they branch, or reach others. True if they have passed a barrier.
  bool follow(size_t at, Lanes lanes) {
    while (true) {
      const Instruction &instruction = code.kernel.instructions[at];
      const Step &step = code.steps[at++];
      if (--stepsLeft < 0)
        fault("a warp of ", code.kernel.name, " runs more than ", mostSteps, " instructions");
      Lanes active = passingGuard(instruction, lanes);
      switch (step.kind) {
      case Step::Kind::Branch:
        park(instruction.target, active);
        park(at, lanes & ~active);
        return false;
      case Step::Kind::Return:
        alive &= ~active;
        park(at, lanes & ~active);
        return false;
      case Step::Kind::Barrier:
        park(at, lanes);
        return true;
      default:
        step.operation(warp, active);
      }
      if (lanes != alive && (paths.contains(at) || waitsForOthers(at, lanes))) {
        park(at, lanes);
        return false;
      }
    }
  }

  const Loaded &code;
  Warp warp;
  Lanes alive = 0;
  int64_t mostSteps = setting("ACC_EMULATED_WARP_STEPS", INT64_MAX), stepsLeft = 0;
  /// The threads at each instruction.
  std::map<size_t, Lanes> paths;
};

/// Each warp runs as far as it can before the next starts, and every other run takes blocks and
/// warps backwards. A race between them then changes the result.
void runGrid(Loaded &code, dim3 grid, uint32_t threads, std::vector<std::byte> parameters) {
  bool backwards = code.runs++ % 2 == 1;
  std::vector<std::byte> shared(code.kernel.bytes["shared"]);
  std::vector warps((threads + warpSize - 1) / warpSize, RunningWarp(code, parameters, shared));
  uint32_t blocks = grid.x * grid.y - (isBroken("kernel") ? 1 : 0);
  for (uint32_t turn = 0; turn < blocks; ++turn) {
    uint32_t block = backwards ? blocks - 1 - turn : turn;
    std::ranges::fill(shared, std::byte{0xff});
    for (size_t index = 0; index < warps.size(); ++index)
      warps[index].start((backwards ? warps.size() - 1 - index : index) * warpSize, threads,
                         block % grid.x, block / grid.x);
    for (bool isAtBarrier = true; isAtBarrier;) {
      isAtBarrier = false;
      for (RunningWarp &warp : warps)
        isAtBarrier |= warp.runToBarrier();
    }
  }
}

} // namespace
} // namespace acc::emulator::ptx

using namespace acc::emulator;

/// It holds one kernel, and stands for that too.
struct CUlib_st {
  std::shared_ptr<ptx::Loaded> code;
};

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, cudaJitOption *, void **,
                                unsigned, cudaLibraryOption *, void **, unsigned) {
  forbidInCapture("loading a kernel");
  *library = new CUlib_st{std::make_shared<ptx::Loaded>(static_cast<const char *>(code))};
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  delete library;
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
  *pKernel = reinterpret_cast<cudaKernel_t>(library);
  return library->code->kernel.name == name ? cudaSuccess : cudaErrorSymbolNotFound;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func) {
  *attr = {};
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
  constexpr size_t mostParameterBytes = 4096;
  std::weak_ptr code = static_cast<const CUlib_st *>(func)->code;
  ptx::Kernel &kernel = code.lock()->kernel;
  require(gridDim.x > 0 && gridDim.x < 1U << 31 && gridDim.y > 0 && gridDim.y < 1U << 16 &&
              blockDim.x > 0 && blockDim.x <= kernel.mostThreads &&
              kernel.bytes["param"] <= mostParameterBytes,
          "kernel ", kernel.name, " cannot be launched as ", gridDim.x, " by ", gridDim.y,
          " blocks of ", blockDim.x, " threads");
  std::vector<std::byte> parameters(kernel.bytes["param"]);
  for (auto [offset, bytes] : kernel.parameters)
    std::memcpy(parameters.data() + offset, *args++, bytes);
  enqueue(stream, [=] {
    require(!code.expired(), "running a kernel that has been unloaded");
    if (!isDry())
      ptx::runGrid(*code.lock(), gridDim, blockDim.x, parameters);
  });
  return cudaSuccess;
}
