// The emulated machine. docs/gpu-testing.md lists the variables that describe it.
#pragma once

#include <cstdint>
#include <string>

namespace acc::emulator {

/// Among all of the machine, whichever the process sees.
int currentGpu();
int capability();
/// Whether a cgroup keeps the process from all other GPUs.
bool isWalledOff();

/// The variable's number.
int64_t setting(const char *name, int64_t otherwise);
/// Whether this part of the machine is to give wrong results.
bool isBroken(std::string_view part);

/// How much memory each GPU has.
int64_t capacity();

/// Whether calls are only checked, and kernels and libraries compute nothing.
bool isDry();

/// The GPU, as cuDNN describes one for planning without it.
std::string describeForCudnn();

} // namespace acc::emulator
