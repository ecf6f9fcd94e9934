// Brings a step's inputs to the GPU while the step before it runs.
#pragma once

#include "Resources.h"

#include <span>

namespace acc::runtime::cuda {

/// The running step still reads its own inputs in the arena, so the next ones cross the bus into a
/// buffer beside it, on a stream of their own. The compute stream only copies them within the GPU.
class Uploader {
public:
  explicit Uploader(cudaStream_t computeStream) : computeStream(computeStream) {}

  /// No upload may be under way.
  void reserve(int64_t bytes);
  /// The compute stream's later work sees the bytes at `to`.
  void enqueue(std::byte *to, std::span<const std::byte> pinned);

private:
  cudaStream_t computeStream;
  Stream stream = createStream(Priority::Normal);
  Event arrived = createEvent(), taken = createEvent();
  DeviceMemory buffer;
};

} // namespace acc::runtime::cuda
