// Convolutions and their gradients, through cuDNN.
#pragma once

#include "Workspace.h"
#include "acc/Program/Program.h"

#include <memory>

namespace acc::runtime::cuda {

class Convolutions {
public:
  Convolutions(std::byte *arena, Workspace &workspace, cudaStream_t stream);
  ~Convolutions();

  /// The first call of each shape builds a plan, and must not be inside a capture.
  void enqueue(const program::Convolution &convolution);

private:
  /// Hides cuDNN's front end, which is slow to compile. Null until a program needs it.
  struct Library;

  std::unique_ptr<Library> library;
  std::byte *arena;
  Workspace &workspace;
  cudaStream_t stream;
};

} // namespace acc::runtime::cuda
