// Scratch memory for cuBLASLt and cuDNN. Their calls are on one stream, so they can share it.
#pragma once

#include "Resources.h"

namespace acc::runtime::cuda {

class Workspace {
public:
  /// At least `bytes` of device memory. Growing moves it, so every call of a step must have asked
  /// once before the step is captured.
  std::byte *reserve(int64_t bytes) {
    if (bytes > capacity) {
      check(cudaDeviceSynchronize(), "warming up the libraries");
      memory.reset();
      memory = allocateOnDevice(bytes, "the libraries' workspace");
      capacity = bytes;
    }
    return memory.get();
  }

private:
  DeviceMemory memory;
  int64_t capacity = 0;
};

} // namespace acc::runtime::cuda
