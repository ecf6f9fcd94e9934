// The emulated machine. docs/gpu.md lists the variables that describe it.
#pragma once

#include <cstdint>
#include <string>

namespace acc::emulator {

int currentGpu();

/// How much memory each GPU has.
int64_t capacity();

/// Whether calls are only checked, and kernels and libraries compute nothing.
bool isDry();

/// The GPU, as cuDNN describes one for planning without it.
std::string describeForCudnn();

} // namespace acc::emulator
