// Starting a job's ranks, and ending them all when one fails.
#pragma once

#include "Options.h"

namespace acc::launch {

/// Returns when every rank has finished, or throws the first cause of failure once none is left.
/// On SIGINT or SIGTERM it ends the ranks, and then this process by the same signal.
void supervise(const JobRequest &request);

} // namespace acc::launch
