// Where a run starts, given what --out holds already.
#pragma once

#include "checkpoint/Checkpoint.h"
#include "job/Job.h"

namespace acc::runtime {

struct Start {
  /// This very run has finished there, and nothing is left to do.
  bool isFinished = false;
  std::optional<Checkpoint> checkpoint;

  int64_t stepsDone() const { return checkpoint ? checkpoint->manifest.step : 0; }
};

/// All ranks call this together, once rank 0 has claimed the folder. Throws InputError, having
/// changed nothing, if the folder holds another run.
Start chooseStart(Job &job, const Agenda &agenda, const Options &options, const Recipe &recipe);

/// For rank 0, once all that the run writes is written.
void markFinished(const Options &options, const Recipe &recipe);

/// Without --out, the user has chosen no folder. So another run's finished one is renamed, and the
/// new name returned, where a chosen one would be refused.
std::optional<std::filesystem::path> vacateDefaultFolder(const Options &options, const Recipe &recipe);

} // namespace acc::runtime
