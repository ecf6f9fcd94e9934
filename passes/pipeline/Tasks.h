// The loop over micro-batches as tasks: the stretches of its body that one stage runs in one go.
#pragma once

#include "Placement.h"

namespace acc {

struct Task {
  /// In the order of their urgency.
  enum Kind : uint8_t { Backward, Forward, WeightGradients };
  Kind kind = Forward;
  int64_t stage = 0, device = 0;
  /// Those that have a stage. What else they need, the task computes for itself.
  SmallVector<Operation *> ops;
  double cost = 0;
};

/// What a task sends to another device, and the first task there that needs any of it.
struct Handover {
  size_t sender = 0, receiver = 0;
  SetVector<Value> values;
};

/// A task comes after all that it needs.
struct TaskGraph {
  /// With `separatesWeights`, the weights' gradients, for which no stage waits, are tasks too.
  TaskGraph(LoopOp loop, const Placement &placement, bool separatesWeights, int64_t elementFlops);

  std::vector<Task> tasks;
  std::vector<Handover> handovers;
};

} // namespace acc
