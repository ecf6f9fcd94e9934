#include "cpu/Threads.h"

#include <atomic>
#include <exception>

// Clang compiles OpenMP's pragmas for its own runtime only, so we call libgomp as GCC would.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);
void omp_set_num_threads(int count);
int omp_get_max_threads();
int omp_get_num_threads();
int omp_get_thread_num();
}
// NOLINTEND(readability-identifier-naming)

namespace acc::runtime::cpu {
namespace {

struct Loop {
  int64_t tasks;
  const std::function<void(int64_t)> &task;
  std::atomic<int64_t> claimed = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
};

/// Thread t starts with task t, so that one loop finds in its cache what the last one left there.
/// The other tasks go to whoever is free.
void runShare(void *data) {
  Loop &loop = *static_cast<Loop *>(data);
  int64_t team = omp_get_num_threads();
  try {
    for (int64_t index = omp_get_thread_num(); index < loop.tasks; index = team + loop.claimed++)
      loop.task(index);
  } catch (...) {
    if (!loop.failed.exchange(true))
      loop.failure = std::current_exception();
  }
}

} // namespace

void useThreads(int count) { omp_set_num_threads(count); }

int threadCount() { return omp_get_max_threads(); }

int threadIndex() { return omp_get_thread_num(); }

int threadsAtHand() { return omp_get_num_threads() > 1 ? 1 : threadCount(); }

void parallelFor(int64_t tasks, const std::function<void(int64_t)> &task) {
  if (tasks == 1 || threadsAtHand() == 1) {
    for (int64_t index = 0; index < tasks; ++index)
      task(index);
    return;
  }
  // Always the whole team: libgomp destroys the threads that a smaller one leaves out.
  Loop loop{tasks, task};
  GOMP_parallel(runShare, &loop, 0, 0);
  if (loop.failure)
    std::rethrow_exception(loop.failure);
}

} // namespace acc::runtime::cpu
