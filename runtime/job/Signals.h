// How signals reach a launcher, beside its connections, and how they reach a rank.
#pragma once

#include "acc/Support/Descriptor.h"

#include <poll.h>
#include <vector>

namespace acc::runtime {

/// Holds back SIGINT, SIGTERM and SIGCHLD for good. The process must have no other thread.
class Signals {
public:
  struct Signal {
    int number = 0;
    /// The terminal sends it to our children too.
    bool isFromTerminal = false;
  };

  Signals();

  /// From now on, the end of the process that started this one counts as SIGINT.
  void followParent() { parent = ::getppid(); }
  /// For this process, and for those that it starts.
  void ignoreTermination();

  pollfd watched() const { return {queue.get(), POLLIN}; }
  /// Each SIGINT and SIGTERM since the last call.
  std::vector<Signal> take();

private:
  Descriptor queue;
  pid_t parent = 0;
  bool ignoresTermination = false;
};

/// Leaves SIGINT and SIGTERM to an idle thread, so that their handlers interrupt no other. Some of
/// oneDNN's kernels point the stack at the heap, which a handler's frame would then overwrite.
/// A rank calls it before it starts any thread.
void divertSignalsToIdleThread();

/// Dying of a signal tells a calling shell to stop its script too. It returns in process 1, as in a
/// container, which is immune to its own signals.
void dieOf(int signal);

} // namespace acc::runtime
