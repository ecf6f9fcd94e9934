// Fused attention, forward and backward, through cuDNN.
#pragma once

#include "Workspace.h"
#include "acc/Program/Program.h"

#include <memory>

namespace acc::runtime::cuda {

class Attentions {
public:
  Attentions(std::byte *arena, Workspace &workspace, cudaStream_t stream);
  ~Attentions();

  /// The first call of each shape builds a plan, and must not be inside a capture.
  void enqueue(const program::Attention &attention);

private:
  /// Hides cuDNN's front end, which is slow to compile. Null until a program needs it.
  struct Library;

  std::unique_ptr<Library> library;
  std::byte *arena;
  Workspace &workspace;
  cudaStream_t stream;
};

} // namespace acc::runtime::cuda
