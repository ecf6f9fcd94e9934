// Each function as one CUDA graph.
#pragma once

#include "Collectives.h"
#include "CudnnCalls.h"
#include "HostCopies.h"
#include "Kernels.h"
#include "Matmuls.h"
#include "Timeline.h"

namespace acc::runtime::cuda {

class Graphs {
public:
  /// Warms the libraries up on the arena, which must hold nothing yet and is left zeroed. Every
  /// rank must take part.
  Graphs(const Functions &functions, std::byte *arena, Collectives &collectives,
         HostCopies &hostCopies, Choices &choices, cudaStream_t stream);

  /// As Device::add and Device::remove.
  void add(const program::Function &function, const program::Function &rehearsal);
  void remove(const program::Function &function);

  void enqueue(const program::Function &function) const;
  /// The same work, one instruction at a time, each in an NVTX range.
  void enqueueTimed(const program::Function &function, Timeline &chosen);

private:
  /// A warm-up runs the libraries' instructions only, and each once.
  enum class Pass : uint8_t { WarmUp, Whole };

  void warmUp(const Functions &functions);
  void capture(const program::Function &function);
  void issue(std::span<const program::Instruction> instructions, Pass pass);

  void issue(const program::Launch &launch, Pass pass);
  void issue(const program::Copy &copy, Pass pass);
  void issue(const program::Repeat &repeat, Pass pass);
  void issue(const program::Matmul &matmul, Pass) { matmuls.enqueue(matmul); }
  void issue(const program::Convolution &convolution, Pass) { convolutions.enqueue(convolution); }
  void issue(const program::Attention &attention, Pass) { attentions.enqueue(attention); }
  void issue(const program::Collective &collective, Pass) { collectives.enqueue(collective); }
  void issue(const program::HostCopy &copy, Pass pass);
  void issue(const program::Await &await, Pass pass);
  /// The stream that runs the instruction, once it has caught up with the compute stream.
  cudaStream_t laneOf(const program::Instruction &instruction);

  std::byte *arena;
  cudaStream_t stream;
  Collectives &collectives;
  HostCopies &hostCopies;
  Workspace workspace;
  Matmuls matmuls;
  Convolutions convolutions;
  Attentions attentions;
  std::map<const program::Function *, Kernels> kernels;
  /// For an added function, the one whose kernels it shares.
  std::map<const program::Function *, const program::Function *> rehearsals;
  /// Those of the function being issued.
  const Kernels *currentKernels = nullptr;
  /// Null unless the function being issued is timed.
  Timeline *timeline = nullptr;
  /// Last, so that they go before the kernels and plans that they refer to.
  std::map<const program::Function *, Owned<cudaGraphExec_t, cudaGraphExecDestroy>> graphs;
};

} // namespace acc::runtime::cuda
