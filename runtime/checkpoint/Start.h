// Where a run starts, given what --out holds already.
#pragma once

#include "checkpoint/Checkpoint.h"
#include "job/Job.h"

namespace acc::runtime {

struct Start {
  /// The folder holds the model of this very run.
  bool hasOwnModel = false;
  std::optional<Checkpoint> checkpoint;

  /// How this run differs from the checkpoint's. Only rank 0 knows.
  std::vector<std::string> changes;

  /// The newer checkpoints, which are damaged.
  std::vector<int64_t> damaged;

  int64_t stepsDone() const { return checkpoint ? checkpoint->manifest.step : 0; }
};

/// All ranks call this together, once rank 0 has claimed the folder. It changes nothing, and
/// throws InputError if the folder holds another run.
Start chooseStart(Job &job, const RunPlan &plan, const Options &options, const Recipe &recipe,
                  InputScan &inputs);

/// For rank 0, before training: clears what is in the way, and says how the run starts.
void prepareFolder(const Start &start, const Options &options);

} // namespace acc::runtime
