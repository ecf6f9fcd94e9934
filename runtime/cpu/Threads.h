// The compute threads. They are OpenMP's, so that our loops and oneDNN's never compete for cores.
#pragma once

#include <cstdint>
#include <functional>

namespace acc::runtime::cpu {

/// Sets the size of the calling thread's team.
void useThreads(int count);
int threadCount();
/// The calling thread's place in its team, below `threadCount()`.
int threadIndex();
/// The threads that a `parallelFor` would get here: within a task, only its own.
int threadsAtHand();

/// Calls `task` with each of [0, tasks) on the team, and then throws what any call threw. Within a
/// task, oneDNN keeps to that task's thread.
void parallelFor(int64_t tasks, const std::function<void(int64_t)> &task);

} // namespace acc::runtime::cpu
