// The part of a tensor that one rank holds.
#pragma once

#include "acc/Program/Program.h"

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

  program::Shape whole;
  /// The shape of the rank's storage, padding included.
  program::Shape local;
  /// The storage starts with the box of this corner and extent in the whole tensor.
  program::Shape start;
  program::Shape extent;
  /// Of the ranks that hold copies of this part, exactly one is its owner.
  bool owner = true;
};

} // namespace acc::runtime
