#include "Resources.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <cstring>

namespace acc::runtime::cuda {

void check(cudaError_t status, std::string_view activity) {
  if (status != cudaSuccess)
    throw RunError(text("CUDA failed while ", activity, ": ", cudaGetErrorString(status)));
}

Stream createStream(Priority priority) {
  int normal = 0;
  int urgent = 0;
  check(cudaDeviceGetStreamPriorityRange(&normal, &urgent), "creating a stream");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     priority == Priority::Urgent ? urgent : normal),
        "creating a stream");
  return Stream(stream);
}

Event createEvent() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return Event(event);
}

DeviceMemory allocateOnDevice(int64_t bytes, std::string_view purpose) {
  std::string activity = text("allocating ", formatBytes(bytes), " for ", purpose);
  void *data = nullptr;
  check(cudaMalloc(&data, std::max<int64_t>(bytes, 1)), activity);
  DeviceMemory memory(static_cast<std::byte *>(data));
  // The fill is asynchronous, on the default stream, for which our streams do not wait.
  check(cudaMemset(data, 0, bytes), activity);
  check(cudaStreamSynchronize(nullptr), activity);
  return memory;
}

PinnedMemory allocatePinned(int64_t bytes, std::string_view purpose) {
  void *data = nullptr;
  check(cudaMallocHost(&data, std::max<int64_t>(bytes, 1)),
        text("pinning ", formatBytes(bytes), " of host memory for ", purpose));
  std::memset(data, 0, bytes);
  return PinnedMemory(static_cast<std::byte *>(data));
}

void copyToDevice(std::byte *to, std::span<const std::byte> from, cudaStream_t stream) {
  constexpr std::string_view activity = "copying to the GPU";
  check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, stream), activity);
  check(cudaStreamSynchronize(stream), activity);
}

void copyToHost(std::span<std::byte> to, const std::byte *from, cudaStream_t stream) {
  constexpr std::string_view activity = "copying from the GPU";
  check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, stream), activity);
  check(cudaStreamSynchronize(stream), activity);
}

} // namespace acc::runtime::cuda
