// Offloaded state on its way to and from the GPU, on a stream for each direction.
#pragma once

#include "Resources.h"
#include "device/HostMemory.h"

#include <array>
#include <mutex>
#include <set>

namespace acc::runtime::cuda {

class HostCopies {
public:
  HostCopies(std::byte *arena, cudaStream_t computeStream, const std::string &folder);

  HostMemory &memory() { return host; }
  /// Pins the memory that the instructions copy, which a capture would not allow.
  void prepare(std::span<const program::Instruction> instructions);

  /// Makes the copy's stream wait for the compute stream's work so far, and returns it.
  cudaStream_t catchUp(const program::HostCopy &copy);
  /// Follows `catchUp`.
  void enqueue(const program::HostCopy &copy);
  void enqueue(const program::Await &await);

  /// Throws what has gone wrong with the disk in the background.
  void rethrowFailure();

private:
  /// A part of a copy, between the file and a stream's pinned buffer. A graph points to it.
  struct DiskAccess {
    HostCopies *owner;
    bool writes;
    int64_t offset, bytes;

    auto operator<=>(const DiskAccess &) const = default;
  };

  bool isOnDisk(const program::HostCopy &copy) const {
    return host.file && copy.host.space == program::Space::Host;
  }
  void enqueueThroughMemory(const program::HostCopy &copy);
  void enqueueThroughFile(const program::HostCopy &copy);
  static void access(void *diskAccess);
  cudaStream_t streamOf(const program::HostCopy &copy) const {
    return (copy.toHost ? down : up).get();
  }

  std::byte *arena;
  HostMemory host;
  cudaStream_t computeStream;
  Stream up = createStream(Priority::Normal), down = createStream(Priority::Normal);
  Event ready = createEvent();
  /// With a file: a buffer for the way up and one for the way down.
  std::array<PinnedMemory, 2> buffers;
  std::set<DiskAccess> accesses;
  std::mutex failureMutex;
  std::exception_ptr failure;
  /// By copy.
  std::map<int64_t, Event> done;
};

} // namespace acc::runtime::cuda
