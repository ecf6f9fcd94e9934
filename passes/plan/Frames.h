// Memory for what the tasks of a pipeline leave for each other.
#pragma once

#include "acc/IR/Stages.h"

namespace acc {

/// What one task writes for the same later ones. Each micro-batch has its own.
struct FrameKind {
  int64_t writer = 0;
  Dims readers;
  int64_t bytes = 0;
};

struct FramePlan {
  /// For each turn, the offset of each frame.
  Dims offsets;
  int64_t bytes = 0;
  /// How many micro-batches have each frame when they take the most.
  Dims countsAtPeak;
};

/// Frames share memory when their times in the timetable do not meet.
FramePlan planFrames(ArrayRef<FrameKind> frames, ArrayRef<TaskRun> timetable, int64_t turns);

} // namespace acc
