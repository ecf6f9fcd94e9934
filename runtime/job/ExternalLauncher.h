// Running under torchrun, mpirun or srun, which start a process for each rank.
//
// Each such process becomes the launcher of one rank, and that of rank 0 leads. So start-up,
// failures and SIGTERM go exactly as they do under acc-launch.
#pragma once

#include "job/Rendezvous.h"

#include <filesystem>

namespace acc::runtime {

class ExternalLauncher {
public:
  /// The launcher that the environment tells of, if any. Throws InputError.
  static std::optional<ExternalLauncher> find();

  /// Runs `command` as this process's rank, and returns the exit status. `folder` is one that the
  /// job writes to, where rank 0 can leave word of its port.
  int run(std::vector<std::string> command, const std::string &fingerprint,
          const std::filesystem::path &folder) const;

private:
  int64_t rank = 0;
  int64_t ranks = 1;
  bool isOneMachine = false;
  /// Whether our parent is the launcher's own, which stays as long as the job.
  bool hasLastingParent = false;
  /// Tells this job from others.
  std::string identity;
};

} // namespace acc::runtime
