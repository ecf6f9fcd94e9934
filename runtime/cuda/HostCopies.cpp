#include "HostCopies.h"

#include "acc/Support/Error.h"

namespace acc::runtime::cuda {

constexpr std::string_view activity = "copying offloaded state";

HostCopies::HostCopies(std::byte *arena, cudaStream_t computeStream, const std::string &folder)
    : arena(arena),
      host(
          arena,
          [](int64_t bytes) {
            return std::shared_ptr<std::byte>(allocatePinned(bytes, "offloaded state"));
          },
          folder),
      computeStream(computeStream) {
  if (host.file)
    for (PinnedMemory &buffer : buffers)
      buffer = allocatePinned(HostMemory::slabBytes, "offloaded state");
}

void HostCopies::prepare(std::span<const program::Instruction> instructions) {
  for (const program::Instruction &instruction : instructions) {
    const auto *copy = std::get_if<program::HostCopy>(&instruction.action);
    if (const auto *repeat = std::get_if<program::Repeat>(&instruction.action))
      prepare(repeat->body);
    else if (copy && isOnDisk(*copy))
      host.file->reserve(copy->host.offset, copy->bytes);
    else if (copy)
      host.locate(copy->host, copy->bytes);
  }
}

cudaStream_t HostCopies::catchUp(const program::HostCopy &copy) {
  check(cudaEventRecord(ready.get(), computeStream), activity);
  check(cudaStreamWaitEvent(streamOf(copy), ready.get()), activity);
  return streamOf(copy);
}

void HostCopies::enqueueThroughMemory(const program::HostCopy &copy) {
  for (const HostMemory::Piece &piece : host.locate(copy.host, copy.bytes)) {
    std::byte *to = arena + copy.device + piece.start;
    std::byte *from = piece.bytes.data();
    if (copy.toHost)
      std::swap(to, from);
    check(cudaMemcpyAsync(to, from, piece.bytes.size(), cudaMemcpyDefault, streamOf(copy)),
          activity);
  }
}

void HostCopies::enqueueThroughFile(const program::HostCopy &copy) {
  std::byte *buffer = buffers[copy.toHost].get();
  for (int64_t start = 0; start < copy.bytes; start += HostMemory::slabBytes) {
    int64_t bytes = std::min(HostMemory::slabBytes, copy.bytes - start);
    const DiskAccess &part =
        *accesses.insert({this, copy.toHost, copy.host.offset + start, bytes}).first;
    std::byte *device = arena + copy.device + start;
    if (copy.toHost)
      check(cudaMemcpyAsync(buffer, device, bytes, cudaMemcpyDefault, streamOf(copy)), activity);
    check(cudaLaunchHostFunc(streamOf(copy), access, const_cast<DiskAccess *>(&part)), activity);
    if (!copy.toHost)
      check(cudaMemcpyAsync(device, buffer, bytes, cudaMemcpyDefault, streamOf(copy)), activity);
  }
}

void HostCopies::access(void *diskAccess) {
  auto [self, writes, offset, bytes] = *static_cast<const DiskAccess *>(diskAccess);
  std::span buffer(self->buffers[writes].get(), bytes);
  try {
    writes ? self->host.file->write(offset, buffer) : self->host.file->read(offset, buffer);
  } catch (const RunError &) {
    std::scoped_lock lock(self->failureMutex);
    self->failure = std::current_exception();
  }
}

void HostCopies::rethrowFailure() {
  std::scoped_lock lock(failureMutex);
  if (failure)
    std::rethrow_exception(failure);
}

void HostCopies::enqueue(const program::HostCopy &copy) {
  isOnDisk(copy) ? enqueueThroughFile(copy) : enqueueThroughMemory(copy);
  Event &event = done[copy.id];
  if (!event)
    event = createEvent();
  check(cudaEventRecord(event.get(), streamOf(copy)), activity);
}

void HostCopies::enqueue(const program::Await &await) {
  check(cudaStreamWaitEvent(computeStream, done.at(await.id).get()), activity);
}

} // namespace acc::runtime::cuda
