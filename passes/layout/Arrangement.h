// The order in which a tensor's elements lie in memory, where that is not row-major.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

/// Memory holds the tensor reshaped to `pieces`, and then transposed by `order`. A dimension may be
/// in several pieces: GroupNorm's rows, for one, span channels and space.
struct Arrangement {
  Shape pieces;
  Dims order;

  static Arrangement rowMajor(ArrayRef<int64_t> shape);
  /// Dimension 1 lies innermost.
  static Arrangement channelsLast(ArrayRef<int64_t> shape);

  Shape storedShape() const { return pick(pieces, order); }
  /// Whether both put every element in the same place.
  bool agreesWith(const Arrangement &other) const;
  bool isRowMajor() const { return agreesWith(rowMajor(pieces)); }

  /// The same places, in the fewest pieces of which each dimension of `shape` is a run, if any are.
  std::optional<Arrangement> fittedTo(ArrayRef<int64_t> shape) const;
  /// The pieces of some dimensions of the `shape` that this was fitted to.
  Dims piecesOf(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) const;
  /// The arrangement of some of the pieces, taken in the given order, in the same memory.
  Arrangement restrictedTo(ArrayRef<int64_t> chosen) const;

  /// `x` as memory holds it.
  Value store(Builder &b, Value x) const;
  /// The inverse of `store`.
  Value restore(Builder &b, Value stored, ArrayRef<int64_t> shape) const;
};

} // namespace acc
