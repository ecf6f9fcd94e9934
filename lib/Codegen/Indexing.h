// Positions in a tensor, kept as linear forms so that the compiler sees which loads are contiguous,
// aligned or the same for all lanes of a vector.
#pragma once

#include "acc/IR/Evaluate.h"

#include <map>

namespace acc::codegen {

/// constant + laneStride * lane + the sum of coefficient * atom.
struct Index {
  int64_t constant = 0;
  int64_t laneStride = 0;
  /// Coefficients, by atom number.
  std::map<size_t, int64_t> terms;

  Index operator+(const Index &other) const;
  Index operator+(int64_t offset) const { return *this + Index{offset}; }
  Index operator*(int64_t factor) const;
  auto operator<=>(const Index &) const = default;

  /// The largest number known to divide the index of lane 0; 0 if that index is 0.
  int64_t alignment() const;
};

/// Does arithmetic on indices, emitting code only for divisions that it cannot do by inspection.
class Indexer {
public:
  Indexer(ImplicitLocOpBuilder &b, IntegerType type) : b(b), type(type) {}

  /// The width of vectors from here on.
  int64_t lanes = 1;
  /// Divisions already emitted, which a nested scope must forget when it ends.
  std::map<std::pair<Index, int64_t>, std::pair<Index, Index>> divisions;

  IntegerType integerType() const { return type; }

  /// An index for a scalar or vector of `integerType`, which lies in [0, limit).
  Index atom(Value value, int64_t limit);
  /// The quotient and remainder of an index that is not negative.
  std::pair<Index, Index> divide(const Index &index, int64_t divisor);
  SmallVector<Index> delinearize(Index flat, ArrayRef<int64_t> shape);
  Index linearize(ArrayRef<Index> coordinates, ArrayRef<int64_t> shape) const;
  /// Puts quotients and their remainders back together, as what was divided.
  Index rejoin(Index flat) const;

  Interval range(const Index &index) const;
  /// Whether lane 0 and `laneStride` give every lane's value.
  bool isStrided(const Index &index) const;

  Value constant(int64_t value);
  Value firstLane(Index index);
  /// A scalar if all lanes agree, else a vector.
  Value materialize(const Index &index);
  /// index < bound, or if `negated` index >= bound, as a scalar if all lanes agree.
  Value isBelow(const Index &index, int64_t bound, bool negated = false);

private:
  struct Atom {
    Value value;
    int64_t most = 0;
    /// For a quotient: what was divided and by what. The next atom is the remainder.
    Index dividend;
    int64_t divisor = 0;
  };

  std::pair<Index, Index> emitDivision(const Index &dividend, int64_t divisor);

  ImplicitLocOpBuilder &b;
  IntegerType type;
  std::vector<Atom> atoms;
};

} // namespace acc::codegen
