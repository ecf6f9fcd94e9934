// The stages of making a kernel.
#pragma once

#include "acc/Codegen/Codegen.h"

#include "llvm/Support/Error.h"

namespace acc::codegen {

/// Builds the loops of a fused region as a module of one function, and sets the kernel's launch.
OwningOpRef<ModuleOp> buildLoops(FusionOp fusion, const Target &target, program::Kernel &kernel);

/// Loads what `buildLoops` and `lower` use. Call it before they run in parallel.
void prepareContext(MLIRContext &context);

/// An ELF object for x86-64, or PTX.
FailureOr<std::string> lower(ModuleOp loops, const Target &target, bool isQuick);

/// Lays an object out as code that runs at any address, and sets the kernel's code and entry.
llvm::Error link(StringRef object, program::Kernel &kernel);

/// The fusions that run in one launch with this one, itself first; none if it is in another's.
SmallVector<FusionOp> batchOf(FusionOp first, const Target &target);

/// The kernels of a module, and which one each launch runs, by its first fusion.
struct KernelTable {
  std::vector<program::Kernel> kernels;
  DenseMap<Operation *, int64_t> numbers;
};

FailureOr<KernelTable> generateKernels(ModuleOp module, const Target &target,
                                       const std::filesystem::path &dumpFolder);

} // namespace acc::codegen
