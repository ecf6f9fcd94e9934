#include "Memory.h"

#include "Fault.h"
#include "Gpu.h"
#include "Streams.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <sys/mman.h>

namespace acc::emulator {
namespace {

/// No x86 address has this bit alone, so the host crashes if it follows a device pointer.
constexpr uintptr_t deviceBit = uintptr_t{1} << 62;
constexpr size_t pageBytes = 4096;

class Allocations {
public:
  explicit Allocations(uintptr_t mark) : mark(mark) {}

  cudaError_t add(void **address, size_t bytes) {
    forbidInCapture("an allocation");
    void *start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
      return cudaErrorMemoryAllocation;
    uintptr_t known = reinterpret_cast<uintptr_t>(start) | mark;
    std::scoped_lock lock(mutex);
    byAddress[known] = {static_cast<std::byte *>(start), bytes};
    total += static_cast<int64_t>(bytes);
    *address = std::bit_cast<void *>(known);
    return cudaSuccess;
  }

  cudaError_t remove(void *address) {
    cudaDeviceSynchronize();
    std::scoped_lock lock(mutex);
    auto entry = byAddress.extract(reinterpret_cast<uintptr_t>(address));
    require(!entry.empty(), "freeing ", address, ", which is not allocated");
    munmap(entry.mapped().data(), entry.mapped().size());
    total -= static_cast<int64_t>(entry.mapped().size());
    return cudaSuccess;
  }

  Allocation at(uintptr_t address) {
    std::scoped_lock lock(mutex);
    auto after = byAddress.upper_bound(address);
    return after == byAddress.begin() ? Allocation() : Allocation{(--after)->first, after->second};
  }

  std::atomic<int64_t> total = 0;

private:
  uintptr_t mark;
  std::mutex mutex;
  std::map<uintptr_t, std::span<std::byte>> byAddress;
};

// Never destroyed, since the GPU may still be working when the process ends.
Allocations &device = *new Allocations(deviceBit);
Allocations &pinned = *new Allocations(0);

/// Zeros give their pages back, so that a large arena costs only what is used of it.
void fill(std::byte *start, int value, size_t bytes) {
  bool startsPage = reinterpret_cast<uintptr_t>(start) % pageBytes == 0;
  size_t dropped = value == 0 && startsPage ? bytes / pageBytes * pageBytes : 0;
  madvise(start, dropped, MADV_DONTNEED);
  std::memset(start + dropped, value, bytes - dropped);
}

} // namespace

bool isOnDevice(const void *address) {
  return (reinterpret_cast<uintptr_t>(address) & deviceBit) != 0;
}

bool isPinned(const void *address, size_t bytes) {
  auto start = reinterpret_cast<uintptr_t>(address);
  return pinned.at(start).find(start, bytes) != nullptr;
}

Allocation allocationAt(uintptr_t address) { return device.at(address); }

std::byte *resolve(const void *address, size_t bytes, size_t alignment) {
  auto start = reinterpret_cast<uintptr_t>(address);
  std::byte *found = device.at(start).find(start, bytes);
  require(found, bytes, " bytes at ", address, " reach outside device memory");
  require(start % alignment == 0, address, " is not aligned to ", alignment, " bytes");
  return found;
}

void scramble(const void *address, size_t bytes) {
  std::byte *start = resolve(address, bytes);
  size_t head = std::min(bytes, pageBytes - reinterpret_cast<uintptr_t>(start) % pageBytes);
  fill(start, 0xff, head);
  fill(start + head, 0, bytes - head);
}

} // namespace acc::emulator

using namespace acc::emulator;

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  bool fits = device.total + static_cast<int64_t>(size) <= capacity();
  return fits ? device.add(devPtr, size) : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *devPtr) { return device.remove(devPtr); }
cudaError_t cudaMallocHost(void **ptr, size_t size) { return pinned.add(ptr, size); }
cudaError_t cudaFreeHost(void *ptr) { return pinned.remove(ptr); }

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  *total = capacity();
  *free = capacity() - device.total;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  enqueue(stream, [=] { fill(resolve(devPtr, count), value, count); });
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData) {
  enqueue(stream, [=] { fn(userData); });
  return cudaSuccess;
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
  forbidInCapture("work on the default stream");
  return cudaMemsetAsync(devPtr, value, count, nullptr);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (count == 0)
    return cudaSuccess;
  // The kinds count in binary, by whether the source and the destination are on the device.
  require(kind == cudaMemcpyDefault || kind == 2 * isOnDevice(src) + isOnDevice(dst),
          "a copy's direction does not match its addresses");
  auto isPageable = [&](const void *at) { return !isOnDevice(at) && !isPinned(at, count); };
  bool waits = isPageable(src) || isPageable(dst);
  // A graph keeps only the address of what it copies from the host, and reads it at each launch.
  std::string captured;
  if (isPageable(src) && isOnDevice(dst) && currentCapture() != 0) {
    captured.assign(static_cast<const char *>(src), count);
    waits = false;
  }
  if (waits)
    forbidInCapture("a copy of memory that is not pinned");
  enqueue(stream, [=] {
    require(captured.empty() || std::memcmp(captured.data(), src, count) == 0,
            "a graph reads host memory that has been freed or changed since its capture");
    auto *to = isOnDevice(dst) ? resolve(dst, count) : static_cast<std::byte *>(dst);
    const auto *from = isOnDevice(src) ? resolve(src, count) : static_cast<const std::byte *>(src);
    require(to + count <= from || from + count <= to, "a copy overlaps itself");
    std::memcpy(to, from, count);
  });
  return waits ? cudaStreamSynchronize(stream) : cudaSuccess;
}
