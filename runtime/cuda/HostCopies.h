// Offloaded state on its way to and from the GPU, on a stream for each direction.
#pragma once

#include "Resources.h"
#include "device/HostMemory.h"

namespace acc::runtime::cuda {

class HostCopies {
public:
  HostCopies(std::byte *arena, cudaStream_t computeStream);

  HostMemory &memory() { return host; }
  /// Pins the memory that the instructions copy, which a capture would not allow.
  void prepare(std::span<const program::Instruction> instructions);

  /// Makes the copy's stream wait for the compute stream's work so far, and returns it.
  cudaStream_t catchUp(const program::HostCopy &copy);
  /// Follows `catchUp`.
  void enqueue(const program::HostCopy &copy);
  void enqueue(const program::Await &await);

private:
  cudaStream_t streamOf(const program::HostCopy &copy) const {
    return (copy.toHost ? down : up).get();
  }

  std::byte *arena;
  HostMemory host;
  cudaStream_t computeStream;
  Stream up = createStream(Priority::Normal), down = createStream(Priority::Normal);
  Event ready = createEvent();
  /// By copy.
  std::map<int64_t, Event> done;
};

} // namespace acc::runtime::cuda
