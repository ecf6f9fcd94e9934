// Running under torchrun, mpirun or srun, which start a process for each rank.
//
// Each such process becomes the launcher of one rank, and that of rank 0 leads. So start-up,
// failures and SIGTERM go exactly as they do under acc-launch.
#pragma once

#include "job/Rendezvous.h"
#include "job/Signals.h"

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

  /// Makes this process the launcher of its place in the job, and says how it finds the others.
  Rendezvous place(JobRequest &request, const std::string &fingerprint,
                   const std::filesystem::path &folder) const;
  void endWithLauncher(Signals &signals) const;

  int64_t processes() const { return ranks; }
  /// If so, a process has all of its machine's devices.
  bool hasOneOnEachMachine() const { return isOneOnEachMachine; }

private:
  int64_t rank = 0;
  int64_t ranks = 1;
  bool isOneMachine = false, isOneOnEachMachine = false;
  /// Whether our parent is the launcher's own, which stays as long as the job.
  bool hasLastingParent = false;
  /// Tells this job from others.
  std::string identity;
};

/// Equal for processes that have the same loopback, and can see each other.
std::string describeSite();

} // namespace acc::runtime
