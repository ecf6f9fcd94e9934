// Where offloaded state lies.
#pragma once

#include "OffloadFile.h"
#include "acc/Program/Program.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>

namespace acc::runtime {

/// It is allocated in slabs, at first use, so a script need not say beforehand how much it will
/// offload.
class HostMemory {
public:
  static constexpr int64_t slabBytes = 64 << 20;
  /// Gives zeroed memory.
  using Allocator = std::function<std::shared_ptr<std::byte>(int64_t bytes)>;

  /// A run of bytes within one slab, which lies `start` bytes into the range that was asked for.
  struct Piece {
    std::span<std::byte> bytes;
    int64_t start = 0;
  };

  /// An address in the arena is one piece of `arena`.
  HostMemory(std::byte *arena, Allocator allocate, const std::string &folder)
      : file(folder.empty() ? nullptr : std::make_unique<OffloadFile>(folder)), arena(arena),
        allocate(std::move(allocate)) {}

  /// If set, Space::Host lies there, and has no pieces in memory.
  std::unique_ptr<OffloadFile> file;

  std::vector<Piece> locate(program::Address address, int64_t bytes) {
    if (address.space != program::Space::Host)
      return {{{arena + address, static_cast<size_t>(bytes)}}};
    std::vector<Piece> pieces;
    for (int64_t done = 0; done < bytes; done += std::ssize(pieces.back().bytes)) {
      int64_t position = address.offset + done;
      std::shared_ptr<std::byte> &slab = slabs[position / slabBytes];
      if (!slab)
        slab = allocate(slabBytes);
      int64_t count = std::min(bytes - done, slabBytes - position % slabBytes);
      pieces.push_back({{slab.get() + position % slabBytes, static_cast<size_t>(count)}, done});
    }
    return pieces;
  }

  /// These two reach the arena only if the host can.
  void write(program::Address address, std::span<const std::byte> bytes) {
    if (file && address.space == program::Space::Host)
      return file->write(address.offset, bytes);
    for (const Piece &piece : locate(address, std::ssize(bytes)))
      std::ranges::copy(bytes.subspan(piece.start, piece.bytes.size()), piece.bytes.begin());
  }
  void read(program::Address address, std::span<std::byte> bytes) {
    if (file && address.space == program::Space::Host)
      return file->read(address.offset, bytes);
    for (const Piece &piece : locate(address, std::ssize(bytes)))
      std::ranges::copy(piece.bytes, bytes.begin() + piece.start);
  }

private:
  std::byte *arena;
  Allocator allocate;
  std::map<int64_t, std::shared_ptr<std::byte>> slabs;
};

} // namespace acc::runtime
