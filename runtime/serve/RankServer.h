// A rank that does as a script's controller says.
#pragma once

#include "acc/Support/Connection.h"
#include "job/Job.h"

namespace acc::runtime {

/// Until the process ends.
void serveCommands(const Connection &controller, Job &job, Device &device,
                   std::vector<program::MeshAxis> mesh, int64_t arenaBytes, bool profiles);

} // namespace acc::runtime
