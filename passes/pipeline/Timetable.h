// When each task of a pipeline runs for each micro-batch.
#pragma once

#include "Tasks.h"

namespace acc {

/// The tasks of all devices, in the order in which they are expected to end.
///
/// An idle device takes its most urgent task that is ready. The schedules differ only in the tasks
/// that they are given, and in how many forward passes a device may have to keep.
std::vector<TaskRun> planTimetable(const TaskGraph &graph, int64_t devices, int64_t turns);

} // namespace acc
