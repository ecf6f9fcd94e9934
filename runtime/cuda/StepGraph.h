// A whole step as one CUDA graph.
#pragma once

#include "Attentions.h"
#include "Collectives.h"
#include "Kernels.h"
#include "Matmuls.h"

namespace acc::runtime::cuda {

class StepGraph {
public:
  /// Warms the libraries up on the arena, which must hold nothing yet and is left zeroed. Every
  /// rank must take part.
  StepGraph(const program::Program &program, std::byte *arena, Collectives &collectives,
            cudaStream_t stream);

  void enqueue() const;

private:
  /// A warm-up runs the libraries' instructions only, and each once.
  enum class Pass : uint8_t { WarmUp, Capture };

  void warmUp(const program::Program &program);
  void capture(const program::Program &program);
  void issue(std::span<const program::Instruction> instructions, Pass pass);

  void issue(const program::Launch &launch, Pass pass);
  void issue(const program::Copy &copy, Pass pass);
  void issue(const program::Repeat &repeat, Pass pass);
  void issue(const program::Matmul &matmul, Pass) { matmuls.enqueue(matmul); }
  void issue(const program::Attention &attention, Pass) { attentions.enqueue(attention); }
  void issue(const program::Collective &collective, Pass) { collectives.enqueue(collective); }
  void issue(const program::Await &await, Pass) { collectives.enqueue(await); }

  std::byte *arena;
  cudaStream_t stream;
  Collectives &collectives;
  Workspace workspace;
  Kernels kernels;
  Matmuls matmuls;
  Attentions attentions;
  /// Last, so that it goes before the kernels and plans that it refers to.
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;
};

} // namespace acc::runtime::cuda
