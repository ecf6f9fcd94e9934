// Which GPU a rank uses.
#pragma once

#include "device/Device.h"

#include <cuda_runtime_api.h>

namespace acc::runtime::cuda {

/// Those that this process sees. Throws InputError if it can use none.
int countGpus();

/// Makes the rank's GPU current on the calling thread, and returns its number.
int selectGpu(const Placement &placement);

cudaDeviceProp propertiesOf(int gpu);

/// The model of the current GPU.
std::string describeGpu();

} // namespace acc::runtime::cuda
