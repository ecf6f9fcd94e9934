#include "serve/Snapshots.h"

#include "acc/Support/Descriptor.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "job/Protocol.h"
#include "state/Shard.h"

namespace acc::runtime {
namespace {

/// A stretch of the sparse file: the snapshot's number, and then its extents.
class Area {
public:
  Area(int64_t localRank, int64_t number)
      : file(std::stoi(environment(variable::snapshots).value_or("-1"))),
        start((2 * localRank + number % 2) << 42) {}

  void write(int64_t offset, std::span<const std::byte> bytes) const {
    if (::pwrite(file, bytes.data(), bytes.size(), start + offset) != std::ssize(bytes))
      throw RunError(text("cannot keep a snapshot in the host's memory: ", systemError()));
  }

  void read(int64_t offset, std::span<std::byte> bytes) const {
    if (::pread(file, bytes.data(), bytes.size(), start + offset) != std::ssize(bytes))
      throw RunError("its machine has no snapshot");
  }

private:
  int file;
  int64_t start;
};

void forEachPiece(std::span<const Extent> extents, const auto &visit) {
  std::vector<std::byte> piece(weightPieceBytes);
  int64_t offset = sizeof(int64_t);
  for (auto [address, bytes] : extents)
    for (int64_t done = 0; done < bytes; done += weightPieceBytes) {
      int64_t count = std::min(weightPieceBytes, bytes - done);
      visit(address + done, offset, std::span(piece).first(count));
      offset += count;
    }
}

} // namespace

void saveSnapshot(Memory &memory, int64_t localRank, int64_t number,
                  std::span<const Extent> extents) {
  Area area(localRank, number);
  forEachPiece(extents, [&](program::Address address, int64_t offset, std::span<std::byte> piece) {
    memory.read(address, piece);
    area.write(offset, piece);
  });
  area.write(0, std::as_bytes(std::span(&number, 1)));
}

void restoreSnapshot(Memory &memory, int64_t localRank, int64_t number,
                     std::span<const Extent> extents) {
  Area area(localRank, number);
  int64_t found = 0;
  area.read(0, std::as_writable_bytes(std::span(&found, 1)));
  if (found != number)
    throw RunError("its machine has another snapshot");
  forEachPiece(extents, [&](program::Address address, int64_t offset, std::span<std::byte> piece) {
    area.read(offset, piece);
    memory.write(address, piece);
  });
}

} // namespace acc::runtime
