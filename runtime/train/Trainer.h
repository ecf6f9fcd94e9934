// The training loop, with its checkpoints and its evaluations on the way.
#pragma once

#include "checkpoint/Saver.h"
#include "observe/Metrics.h"

namespace acc::runtime {

/// All ranks call each member together.
class Trainer {
public:
  /// The device holds the state after `done` steps. From the next barrier on, SIGTERM makes calls
  /// throw Stopped. The arguments outlive the trainer.
  Trainer(Job &job, Device &device, const RunPlan &plan, const Options &options,
          const Recipe &recipe, InputScan &inputs, int64_t done);

  /// `log` is null but on rank 0. The evaluation after the last step is left to the caller.
  void run(MetricsLog *log, const std::function<void(int64_t step)> &evaluate);

  /// To follow Stopped.
  void saveAndStop();

private:
  void save();

  Job &job;
  Device &device;
  const RunPlan &plan;
  const Options &options;
  InputScan &inputs;
  int64_t done, saved;
  std::optional<Saver> saver;
};

} // namespace acc::runtime
