// From a planned module to a program: generated kernels, and the instructions around them.
#pragma once

#include "acc/IR/Step.h"
#include "acc/Program/Program.h"
#include "acc/Target/Target.h"

#include <filesystem>

namespace acc {

/// 128 bits in hexadecimal, to name compiled code by.
std::string digestOf(StringRef bytes);

/// The widest x86-64 level that this machine runs.
std::string hostArch();

/// Whether kernels can be generated for the target.
bool isSupported(const Target &target);

std::vector<program::State> emitState(ModuleOp module);

/// Its inputs, results and state, without what it does.
program::Function describeFunction(ModuleOp module);

/// Each distinct kernel is generated once, and also written under `dumpFolder` unless that is
/// empty.
FailureOr<program::Function> emitFunction(ModuleOp module, const Target &target,
                                          const std::filesystem::path &dumpFolder);

/// Each fusion of the module, generated for the GPU and for any CPU.
FailureOr<std::vector<program::KernelSample>> emitSamples(ModuleOp module, const Target &gpu);

} // namespace acc
