// Convolutions, grouped products and fused attention, forward and backward, through cuDNN.
#pragma once

#include "LibraryCall.h"
#include "device/Choices.h"

#include <memory>

namespace acc::runtime::cuda {

/// Runs one kind of instruction. The kind's own file defines the members, as Libraries has them.
template <typename Kind>
class CudnnCalls {
public:
  explicit CudnnCalls(cudaStream_t stream) : stream(stream) {}

  void plan(const Kind &op, int64_t workspaceBytes);
  void tune(const Kind &op, const CallMemory &memory, Choices &choices);
  void enqueue(const Kind &op, const CallMemory &memory);

private:
  /// Hides cuDNN's front end, which is slow to compile.
  struct Library;

  /// cuDNN starts only when a program needs it.
  Library &library() { return *(started ? started : started = std::make_shared<Library>(stream)); }

  std::shared_ptr<Library> started;
  cudaStream_t stream;
};

using Attentions = CudnnCalls<program::Attention>;
using GroupedMatmuls = CudnnCalls<program::GroupedMatmul>;
using Convolutions = CudnnCalls<program::Convolution>;

template <>
void Attentions::plan(const program::Attention &op, int64_t workspaceBytes);
/// cuDNN's first suggestion is taken.
template <>
inline void Attentions::tune(const program::Attention &, const CallMemory &, Choices &) {}
template <>
void Attentions::enqueue(const program::Attention &op, const CallMemory &memory);

template <>
void GroupedMatmuls::plan(const program::GroupedMatmul &op, int64_t workspaceBytes);
/// Its time depends on the routing, so there is nothing to compare its algorithms on.
template <>
inline void GroupedMatmuls::tune(const program::GroupedMatmul &, const CallMemory &, Choices &) {}
template <>
void GroupedMatmuls::enqueue(const program::GroupedMatmul &op, const CallMemory &memory);

template <>
void Convolutions::plan(const program::Convolution &op, int64_t workspaceBytes);
template <>
void Convolutions::tune(const program::Convolution &op, const CallMemory &memory, Choices &choices);
template <>
void Convolutions::enqueue(const program::Convolution &op, const CallMemory &memory);

} // namespace acc::runtime::cuda
