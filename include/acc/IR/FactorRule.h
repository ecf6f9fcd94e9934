// How an op's dimensions relate: all that sharding and masking need to know about it.
#pragma once

#include "acc/IR/Shapes.h"

namespace acc {

enum class Reduction : uint32_t;

/// A factor is a loop of the op whose iterations are independent, but for a final reduction. A
/// matrix product has three: (i, k), (k, j) -> (i, j), with k summed.
///
/// A dimension may be a multiple of its factor, which is then its outermost part: reshaping
/// [8, 32] to [256] has one factor, of size 8.
struct FactorRule {
  /// The dimension has no factor: the op needs all of it at once.
  static constexpr int64_t none = -1;

  struct Factor {
    int64_t size = 0;
    std::optional<Reduction> reduction;
  };

  SmallVector<Factor> factors;
  /// Each dimension's factor.
  SmallVector<Dims> operands, results;
  /// The op is linear in these operands taken together, so a sum of them can wait until after it.
  SmallVector<unsigned> linear;
  /// The operand, if any, that the reduction is added to. It must be counted once only.
  std::optional<unsigned> accumulator;

  /// A rule in which no dimension has a factor yet.
  explicit FactorRule(Operation *op);

  int64_t add(int64_t size, std::optional<Reduction> reduction = std::nullopt);

  /// Dimension d of each operand and result that has one is factor d, except for `excluded`.
  static FactorRule aligned(Operation *op, ArrayRef<int64_t> excluded = {});
};

/// The rule of a `Factorable` or elementwise op.
std::optional<FactorRule> factorsOf(Operation *op);

/// The dimension that carries `factor`.
std::optional<int64_t> dimOfFactor(ArrayRef<int64_t> dims, int64_t factor);

} // namespace acc
