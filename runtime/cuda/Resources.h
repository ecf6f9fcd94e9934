// Owners of what the CUDA runtime hands out, and its errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

namespace acc::runtime::cuda {

/// Throws RunError, saying what was being done.
void check(cudaError_t status, std::string_view activity);

template <auto Destroy>
struct Destroyer {
  /// Fails only after an earlier error, which has been reported.
  void operator()(auto *handle) const { (void)Destroy(handle); }
};

/// Owns one of NVIDIA's handles, which are all pointers.
template <typename Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceMemory = Owned<std::byte *, cudaFree>;
using PinnedMemory = Owned<std::byte *, cudaFreeHost>;

/// An urgent stream's kernels start ahead of those that other streams have waiting.
enum class Priority : uint8_t { Normal, Urgent };

Stream createStream(Priority priority);
Event createEvent();

/// Zeroed, and aligned to 256 bytes. `purpose` completes "allocating 2 GiB for ...".
DeviceMemory allocateOnDevice(int64_t bytes, std::string_view purpose);
PinnedMemory allocatePinned(int64_t bytes, std::string_view purpose);

/// Both follow the stream's work, and wait.
void copyToDevice(std::byte *to, std::span<const std::byte> from, cudaStream_t stream);
void copyToHost(std::span<std::byte> to, const std::byte *from, cudaStream_t stream);

} // namespace acc::runtime::cuda
