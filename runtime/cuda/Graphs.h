// Each function as one CUDA graph.
#pragma once

#include "Collectives.h"
#include "HostCopies.h"
#include "Kernels.h"
#include "Libraries.h"
#include "Timeline.h"

namespace acc::runtime::cuda {

class Graphs {
public:
  Graphs(std::byte *arena, Libraries &libraries, Collectives &collectives, HostCopies &hostCopies,
         Choices &choices, cudaStream_t stream)
      : arena(arena), stream(stream), libraries(libraries), collectives(collectives),
        hostCopies(hostCopies), choices(choices) {}

  /// As in Device. What it overwrites of the arena is left zeroed.
  void add(const program::Function &function, const program::Function &unbound);
  void remove(const program::Function &function) { graphs.erase(&function); }
  void unload(const program::Function &unbound) { kernels.erase(&unbound); }

  void enqueue(const program::Function &function) const;
  /// The same work, one instruction at a time, each in an NVTX range.
  void enqueueTimed(const program::Function &function, Timeline &chosen);
  /// Each call that has early results records it once they are in place.
  cudaEvent_t earlyEvent() const { return early.get(); }

private:
  struct Captured {
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;
    const Kernels *kernels = nullptr;
  };

  void warmUp(const program::Function &function);
  void warmUpCollectives(std::span<const program::Instruction> instructions);
  void capture(const program::Function &function);
  void issue(const program::Function &function, unsigned eventFlags);
  void issue(std::span<const program::Instruction> instructions);
  void issue(const program::Instruction &instruction);
  /// The stream that runs the instruction, once it has caught up with the compute stream.
  cudaStream_t laneOf(const program::Instruction &instruction);

  std::byte *arena;
  cudaStream_t stream;
  Libraries &libraries;
  Collectives &collectives;
  HostCopies &hostCopies;
  Choices &choices;
  Event early = createEvent();
  /// By unbound function.
  std::map<const program::Function *, Kernels> kernels;
  /// Those of the function being issued.
  const Kernels *currentKernels = nullptr;
  /// Of the innermost repeat being issued.
  int64_t turn = 0;
  /// Null unless the function being issued is timed.
  Timeline *timeline = nullptr;
  /// Last, so that they go before the kernels and plans that they refer to.
  std::map<const program::Function *, Captured> graphs;
};

} // namespace acc::runtime::cuda
