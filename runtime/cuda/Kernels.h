// The program's generated kernels, loaded from PTX.
#pragma once

#include "Resources.h"
#include "acc/Program/Program.h"

#include <span>

namespace acc::runtime::cuda {

class Kernels {
public:
  /// `sources` must outlive this object.
  Kernels(std::span<const program::Kernel> sources, std::byte *arena, cudaStream_t stream);

  void enqueue(const program::Launch &launch) const;

private:
  struct Loaded {
    Owned<cudaLibrary_t, cudaLibraryUnload> library;
    cudaKernel_t entry = nullptr;
  };

  static Loaded load(const program::Kernel &source);

  std::span<const program::Kernel> sources;
  std::vector<Loaded> loaded;
  std::byte *arena;
  cudaStream_t stream;
};

} // namespace acc::runtime::cuda
