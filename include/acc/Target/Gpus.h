// Names of GPUs, and those of the compiling machine, which only set defaults.
#pragma once

#include <cstdint>
#include <string>

namespace acc {

/// bf16 and cuDNN's attention start with Ampere.
constexpr int oldestCapability = 80;

struct Gpus {
  int64_t count = 0;
  /// Of the first: "sm_90" or the like, and its memory.
  std::string arch;
  int64_t memoryBytes = 0;
};

/// 90 for "sm_90", and 0 for what names no GPU.
int capabilityOf(std::string_view arch);

/// Throws InputError if a GPU that was found, of this architecture, is too old.
void requireSupported(std::string_view arch);

/// Asks NVIDIA's driver, if there is one.
Gpus findGpus();

} // namespace acc
