#include "Kernels.h"

#include "KernelCache.h"

#include "acc/IR/DTypes.h"
#include "acc/IR/Fusion.h"
#include "acc/Support/Files.h"

#include "mlir/IR/Threading.h"

namespace acc::codegen {

namespace {

std::string kernelName(FusionOp fusion, size_t number) {
  Operation *root = fusion.getBody()->getTerminator()->getOperand(0).getDefiningOp();
  StringRef kind = hasOwnKernel(root)                              ? root->getName().stripDialect()
                   : fusion.getChunk()                             ? "chunks"
                   : fusion.getColumns()                           ? "rows"
                   : !fusion.getBody()->getOps<ReduceOp>().empty() ? "columns"
                                                                   : "map";
  return (kind + "_" + Twine(number)).str();
}

bool isSmall(FusionOp fusion, const Target &target) {
  auto fits = [&](Value value) { return countOf(value) <= target.quickKernelElements; };
  return !fusion->getParentOfType<ScanOp>() && llvm::all_of(*fusion.getBody(), [&](Operation &op) {
    return llvm::all_of(op.getResults(), fits) &&
           (isa<GatherOp, SliceOp>(op) || llvm::all_of(op.getOperands(), fits));
  });
}

struct Job {
  FusionOp fusion;
  program::Kernel kernel;
  /// Kept for the dump.
  std::string loops, code;
};

LogicalResult generate(Job &job, const Target &target, bool keepsLoops) {
  // Its own name has its number in this function, which must not keep others from sharing the code.
  constexpr StringLiteral commonName = "acc_kernel";
  std::string name = std::exchange(job.kernel.name, commonName);
  OwningOpRef<ModuleOp> loops = buildLoops(job.fusion, target, job.kernel);
  if (keepsLoops) {
    llvm::raw_string_ostream stream(job.loops);
    loops->print(stream);
  }
  FailureOr<std::string> code = lowerThroughCache(*loops, target, isSmall(job.fusion, target));
  if (failed(code))
    return failure();
  job.code = std::move(*code);
  if (target.isCuda) {
    job.code = llvm::join(llvm::split(job.code, commonName), name);
    job.kernel.code.assign(job.code.begin(), job.code.end());
  } else if (llvm::Error error = link(job.code, job.kernel)) {
    return job.fusion.emitError() << llvm::toString(std::move(error));
  }
  job.kernel.name = name;
  return success();
}

} // namespace

SmallVector<FusionOp> batchOf(FusionOp first, const Target &target) {
  // On the CPU a launch costs nothing.
  if (!target.isCuda)
    return {first};
  if (first.getBatched())
    return {};
  SmallVector<FusionOp> batch{first};
  for (auto next = dyn_cast<FusionOp>(first->getNextNode()); next && next.getBatched();
       next = dyn_cast<FusionOp>(next->getNextNode()))
    batch.push_back(next);
  return batch;
}

FailureOr<KernelTable> generateKernels(ModuleOp module, const Target &target,
                                       const std::filesystem::path &dumpFolder) {
  KernelTable table;
  std::vector<Job> jobs;
  DenseMap<Operation *, std::map<int64_t, size_t>, SameKernel> distinct;
  module.walk([&](FusionOp fusion) {
    int64_t instances = std::ssize(batchOf(fusion, target));
    if (instances == 0)
      return;
    auto [entry, isNew] = distinct[fusion].try_emplace(instances, jobs.size());
    if (isNew)
      jobs.push_back({fusion, {.name = kernelName(fusion, jobs.size()), .instances = instances}});
    table.numbers[fusion] = static_cast<int64_t>(entry->second);
  });

  prepareContext(*module.getContext());
  if (failed(failableParallelForEach(module.getContext(), jobs, [&](Job &job) {
        return generate(job, target, !dumpFolder.empty());
      })))
    return failure();

  if (!dumpFolder.empty())
    std::filesystem::create_directories(dumpFolder);
  for (Job &job : jobs) {
    if (!dumpFolder.empty()) {
      writeFile(dumpFolder / (job.kernel.name + ".mlir"), job.loops);
      writeFile(dumpFolder / (job.kernel.name + (target.isCuda ? ".ptx" : ".o")), job.code);
    }
    table.kernels.push_back(std::move(job.kernel));
  }
  return table;
}

} // namespace acc::codegen

namespace acc {

FailureOr<std::vector<program::KernelSample>> emitSamples(ModuleOp module, const Target &gpu) {
  using namespace codegen;
  prepareContext(*module.getContext());
  SmallVector<FusionOp> fusions;
  module.walk([&](FusionOp fusion) { fusions.push_back(fusion); });
  auto describe = [](ValueRange values) {
    std::vector<program::KernelSample::Tensor> tensors;
    for (Value value : values)
      tensors.push_back({dtypeOf(value), countOf(value)});
    return tensors;
  };
  std::vector<program::KernelSample> samples(fusions.size());
  if (failed(failableParallelForEachN(module.getContext(), 0, fusions.size(), [&](size_t number) {
        FusionOp fusion = fusions[number];
        Job onCpu{fusion, {.name = kernelName(fusion, number)}};
        Job onGpu = onCpu;
        // Maps are what batch-launches joins most, and such a launch gets its arguments otherwise.
        onGpu.kernel.instances = kindOf(onGpu.kernel) == "map" ? 2 : 1;
        if (failed(generate(onGpu, gpu, false)) ||
            failed(generate(onCpu, {false, "x86-64-v3"}, false)))
          return failure();
        samples[number] = {onGpu.kernel, onCpu.kernel, describe(fusion.getInputs()),
                           describe(fusion.getResults())};
        return success();
      })))
    return failure();
  return samples;
}

} // namespace acc
