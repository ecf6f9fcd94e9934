// Starting a job's ranks, and ending them all when one fails.
#pragma once

#include "Device.h"
#include "job/Protocol.h"

namespace acc::launch {

struct JobRequest {
  std::vector<std::string> command;
  /// 0 for as many as the program was compiled for.
  int64_t ranks = 0;
  std::chrono::seconds timeout = runtime::Placement().timeout;
  bool shareGpu = false;
};

/// Returns when every rank has finished, or throws the first cause of failure once none is left.
/// On SIGINT or SIGTERM it ends the ranks, and then this process by the same signal.
void supervise(const JobRequest &request);

} // namespace acc::launch
