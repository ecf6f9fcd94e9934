// The library calls of a program, on one stream.
#pragma once

#include "CudnnCalls.h"
#include "Matmuls.h"

namespace acc::runtime::cuda {

class Libraries {
public:
  explicit Libraries(cudaStream_t stream)
      : matmuls(stream), groupedMatmuls(stream), convolutions(stream), attentions(stream) {}

  /// Builds the call's plan, which a capture forbids. Throws Declined.
  void plan(const program::Instruction &call);
  /// Chooses among its algorithms, the first time. That may run it many times.
  void tune(const program::Instruction &call, std::byte *arena, Choices &choices);
  /// It is planned if it was not yet.
  void enqueue(const program::Instruction &call, std::byte *arena);

private:
  void dispatch(const program::Instruction &call, const auto &act);

  Matmuls matmuls;
  GroupedMatmuls groupedMatmuls;
  Convolutions convolutions;
  Attentions attentions;
};

} // namespace acc::runtime::cuda
