#include "HostCopies.h"

namespace acc::runtime::cuda {

constexpr std::string_view activity = "copying offloaded state";

HostCopies::HostCopies(std::byte *arena, cudaStream_t computeStream)
    : arena(arena),
      host(arena,
           [](int64_t bytes) {
             return std::shared_ptr<std::byte>(allocatePinned(bytes, "offloaded state"));
           }),
      computeStream(computeStream) {}

void HostCopies::prepare(std::span<const program::Instruction> instructions) {
  for (const program::Instruction &instruction : instructions) {
    if (const auto *repeat = std::get_if<program::Repeat>(&instruction.action))
      prepare(repeat->body);
    else if (const auto *copy = std::get_if<program::HostCopy>(&instruction.action))
      host.locate(copy->host, copy->bytes);
  }
}

cudaStream_t HostCopies::catchUp(const program::HostCopy &copy) {
  check(cudaEventRecord(ready.get(), computeStream), activity);
  check(cudaStreamWaitEvent(streamOf(copy), ready.get()), activity);
  return streamOf(copy);
}

void HostCopies::enqueue(const program::HostCopy &copy) {
  for (const HostMemory::Piece &piece : host.locate(copy.host, copy.bytes)) {
    std::byte *to = arena + copy.device + piece.start;
    std::byte *from = piece.bytes.data();
    if (copy.toHost)
      std::swap(to, from);
    check(cudaMemcpyAsync(to, from, piece.bytes.size(), cudaMemcpyDefault, streamOf(copy)),
          activity);
  }
  Event &event = done[copy.id];
  if (!event)
    event = createEvent();
  check(cudaEventRecord(event.get(), streamOf(copy)), activity);
}

void HostCopies::enqueue(const program::Await &await) {
  check(cudaStreamWaitEvent(computeStream, done.at(await.id).get()), activity);
}

} // namespace acc::runtime::cuda
