#include "Simulator.h"

#include <ucontext.h>

namespace acc::simulator {

namespace {

constexpr size_t warpSize = 32;
constexpr size_t stackBytes = 64 << 10;

struct Thread {
  enum class State : uint8_t { Ready, AtShuffle, AtBallot, AtBarrier, Done } state = State::Ready;
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(stackBytes);
  int32_t offered = 0, distance = 0, received = 0;
};

/// The block that is running. Kernels reach it through plain functions, so it is global.
struct Running {
  HostedKernel kernel = nullptr;
  std::vector<void *> arguments;
  std::vector<Thread> threads;
  int32_t block = 0, thread = 0;
  ucontext_t scheduler{};
} running;

void pause(Thread::State state) {
  Thread &self = running.threads[running.thread];
  self.state = state;
  swapcontext(&self.context, &running.scheduler);
}

void barrier() { pause(Thread::State::AtBarrier); }

int32_t shuffle(int32_t value, int32_t distance) {
  Thread &self = running.threads[running.thread];
  self.offered = value;
  self.distance = distance;
  pause(Thread::State::AtShuffle);
  return self.received;
}

int32_t ballot(int32_t vote) {
  Thread &self = running.threads[running.thread];
  self.offered = vote;
  pause(Thread::State::AtBallot);
  return self.received;
}

void runThread() {
  running.kernel(running.arguments.data(), running.thread, running.block);
  pause(Thread::State::Done);
}

/// Lets the threads go on if all of them wait in the same way.
bool release(MutableArrayRef<Thread> threads, Thread::State state) {
  if (!llvm::all_of(threads, [&](const Thread &thread) { return thread.state == state; }))
    return false;
  uint32_t votes = 0;
  for (size_t lane = 0; lane < warpSize; ++lane)
    votes |= (threads[lane].offered & 1U) << lane;
  for (auto [lane, thread] : llvm::enumerate(threads)) {
    thread.received = static_cast<int32_t>(votes);
    if (state == Thread::State::AtShuffle)
      thread.received = threads[lane ^ thread.distance].offered;
    thread.state = Thread::State::Ready;
  }
  return true;
}

/// Each warp runs as far as it can before the next starts, which exposes a missing barrier.
bool runBlock(MutableArrayRef<Thread> threads) {
  for (Thread &thread : threads) {
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.data(), 0, stackBytes};
    makecontext(&thread.context, runThread, 0);
    thread.state = Thread::State::Ready;
  }
  do {
    for (size_t first = 0; first < threads.size(); first += warpSize) {
      do {
        for (size_t index = first; index < first + warpSize; ++index) {
          running.thread = static_cast<int32_t>(index);
          if (threads[index].state == Thread::State::Ready)
            swapcontext(&running.scheduler, &threads[index].context);
        }
      } while (release(threads.slice(first, warpSize), Thread::State::AtShuffle) ||
               release(threads.slice(first, warpSize), Thread::State::AtBallot));
    }
  } while (release(threads, Thread::State::AtBarrier));
  return release(threads, Thread::State::Done);
}

} // namespace

bool launch(HostedKernel kernel, std::vector<void *> arguments, int64_t blocks, int64_t threads) {
  std::array<int64_t, warpSize> sharedMemory{};
  llvm::append_values(arguments, sharedMemory.data(), reinterpret_cast<void *>(barrier),
                      reinterpret_cast<void *>(shuffle), reinterpret_cast<void *>(ballot));
  running.kernel = kernel;
  running.arguments = std::move(arguments);
  running.threads.resize(threads);
  for (running.block = 0; running.block < blocks; ++running.block)
    if (threads % warpSize != 0 || !runBlock(running.threads))
      return false;
  return true;
}

} // namespace acc::simulator
