// The part of a tensor that one rank holds.
#pragma once

#include "device/Device.h"

#include <functional>
#include <span>

namespace acc::runtime {

struct Shard {
  /// Elements that are adjacent both in the whole tensor and in the rank's storage.
  struct Run {
    int64_t whole = 0;
    int64_t local = 0;
    int64_t count = 0;
  };

  Shard(const program::Shape &shape, std::span<const program::Split> splits,
        std::span<const program::MeshAxis> mesh, int64_t rank);
  /// Of another stage's state, the rank has a storage of no elements.
  Shard(const program::State &state, std::span<const program::MeshAxis> mesh, int64_t rank);

  /// Visits what is not padding among the stored elements [begin, end).
  void forEachRun(int64_t begin, int64_t end, const std::function<void(const Run &)> &visit) const;

  int64_t bytes(program::DType type) const {
    return program::elementCount(local) * program::byteSize(type);
  }

  program::Shape whole;
  /// The shape of the rank's storage, padding included.
  program::Shape local;
  /// The storage starts with the box of this corner and extent in the whole tensor.
  program::Shape start;
  program::Shape extent;
  /// Of the ranks that hold copies of this part, exactly one is its owner.
  bool owner = true;
};

/// State moves into and out of a rank's memory in pieces of this size, to keep resident memory low.
inline constexpr int64_t weightPieceBytes = 4 << 20;

/// Writes the rank's storage of a state, a piece at a time. `copy` fills in one run of elements.
void fillShard(
    const program::State &state, const Shard &shard, Memory &memory,
    const std::function<void(const Shard::Run &, std::byte *)> &copy,
    const std::function<void()> &afterPiece = [] {});

/// Reads it likewise, if the rank is its owner. `take` gets the bytes of each run, within a call of
/// `aroundPiece`.
void readShard(
    const program::State &state, const Shard &shard, Memory &memory,
    const std::function<void(const Shard::Run &, std::string_view)> &take,
    const std::function<void(const std::function<void()> &)> &aroundPiece = [](const auto &visit) {
      visit();
    });

} // namespace acc::runtime
