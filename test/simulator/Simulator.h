// Runs a GPU kernel's own loops on the CPU, with a fiber for each thread of a block.
#pragma once

#include "Kernels.h"

namespace acc::simulator {

/// What a hosted kernel reads after its own arguments.
enum Service : uint8_t { SharedMemory, Barrier, Shuffle, Ballot };

/// `arguments` ends with the services, in the order above.
using HostedKernel = void (*)(void *const *arguments, int32_t thread, int32_t block);

/// Rewrites a CUDA kernel as a `HostedKernel`. Of a batched one, that runs the second instance.
void hostKernel(ModuleOp loops);

/// Returns false if some threads waited for others that never came.
bool launch(HostedKernel kernel, std::vector<void *> arguments, int64_t blocks, int64_t threads);

} // namespace acc::simulator
