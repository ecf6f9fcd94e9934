// Convolutions and fused attention, forward and backward, through cuDNN.
#pragma once

#include "Choices.h"
#include "Workspace.h"
#include "acc/Program/Program.h"

#include <memory>

namespace acc::runtime::cuda {

/// Runs one kind of instruction. The kind's own file defines `Library` and `enqueue`.
template <typename Kind>
class CudnnCalls {
public:
  CudnnCalls(std::byte *arena, Workspace &workspace, Choices &choices, cudaStream_t stream)
      : arena(arena), workspace(workspace), choices(choices), stream(stream) {}

  /// The first call of each shape builds a plan, and must not be inside a capture.
  void enqueue(const Kind &);

private:
  /// Hides cuDNN's front end, which is slow to compile. Null until a program needs it.
  struct Library;

  std::shared_ptr<Library> library;
  std::byte *arena;
  Workspace &workspace;
  Choices &choices;
  cudaStream_t stream;
};

using Attentions = CudnnCalls<program::Attention>;
using Convolutions = CudnnCalls<program::Convolution>;

template <>
void Attentions::enqueue(const program::Attention &attention);
template <>
void Convolutions::enqueue(const program::Convolution &convolution);

} // namespace acc::runtime::cuda
