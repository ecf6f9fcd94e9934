// Which GPU a rank uses.
#pragma once

#include "Device.h"

namespace acc::runtime::cuda {

/// Makes the rank's GPU current on the calling thread.
void selectGpu(const Placement &placement);

/// The model of the current GPU.
std::string describeGpu();

/// Whether some GPU of this machine serves more than one rank.
bool gpusAreShared(const Placement &placement);

} // namespace acc::runtime::cuda
