// Tensors whose sizes are known only when the function runs. Each is kept at a bound, and its
// padding may hold anything, even NaN.
#pragma once

#include "acc/IR/Builder.h"
#include "acc/IR/Forms.h"

namespace acc {

/// `size` entries, of which a variable says how many are real.
struct Digit {
  int64_t size = 1;
  int64_t variable = noVariable;

  bool varies() const { return variable != noVariable; }
  bool operator==(const Digit &) const = default;
};

/// A reshape moves no element, so the rows of [8, length] keep their padding between them when they
/// become one dimension. That then has two digits, the outer one first.
struct PaddedDim {
  /// Gives the count of all its real entries.
  int64_t variable = noVariable;
  SmallVector<Digit, 2> digits;

  static PaddedDim plain(int64_t size, int64_t variable = noVariable) {
    return {variable, {{size, variable}}};
  }
  bool isPlain() const { return digits.size() == 1; }
  bool varies() const { return llvm::any_of(digits, std::mem_fn(&Digit::varies)); }
  int64_t size() const;
};

using PaddedDims = SmallVector<PaddedDim, 4>;

Shape sizesOf(ArrayRef<PaddedDim> dims);
SmallVector<Digit> digitsOf(ArrayRef<PaddedDim> dims);
Dims varyingDims(ArrayRef<PaddedDim> dims);

struct Padded {
  Value value;
  PaddedDims dims;
  /// Whether a gradient may pass through it.
  bool isActive = false;
};

/// Builds the arithmetic of padding.
class PaddingBuilder : public Builder {
public:
  using Builder::Builder;

  Expr variable(int64_t number, Type element);
  Expr extentOf(Digit digit);
  Expr extentOf(const PaddedDim &dim) { return extentOf({dim.size(), dim.variable}); }

  /// For each real entry, how many real ones come before it.
  Expr realIndices(const PaddedDim &dim);
  /// The inverse: where those entries lie. Any other index gives some place within the dimension.
  Expr placesOf(Expr indices, const PaddedDim &dim);

  /// Masks the padding of these dimensions, or without `fill` only that of the gradient.
  Padded masked(Padded x, ArrayRef<int64_t> dims, std::optional<double> fill);
  /// The entries at `indices`, as a dimension that lies like `to`.
  Padded taken(Padded x, int64_t dim, Expr indices, const PaddedDim &to);
  /// The same real entries, in a dimension that lies like `to`.
  Padded laidOut(Padded x, int64_t dim, const PaddedDim &to);
};

} // namespace acc
