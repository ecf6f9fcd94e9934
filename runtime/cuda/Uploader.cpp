#include "Uploader.h"

namespace acc::runtime::cuda {

void Uploader::reserve(int64_t bytes) {
  buffer.reset();
  buffer = allocateOnDevice(bytes, "the next batch");
}

void Uploader::enqueue(std::byte *to, std::span<const std::byte> pinned) {
  constexpr std::string_view activity = "copying a batch to the GPU";
  // Waiting for an event that was never recorded does nothing.
  check(cudaStreamWaitEvent(stream.get(), taken.get()), activity);
  check(cudaMemcpyAsync(buffer.get(), pinned.data(), pinned.size(), cudaMemcpyHostToDevice,
                        stream.get()),
        activity);
  check(cudaEventRecord(arrived.get(), stream.get()), activity);

  check(cudaStreamWaitEvent(computeStream, arrived.get()), activity);
  check(cudaMemcpyAsync(to, buffer.get(), pinned.size(), cudaMemcpyDeviceToDevice, computeStream),
        activity);
  check(cudaEventRecord(taken.get(), computeStream), activity);
}

} // namespace acc::runtime::cuda
