// Shared by the files that state the ops' rules.
#pragma once

#include "acc/IR/Builder.h"
#include "acc/IR/Evaluate.h"
#include "acc/IR/Stablehlo.h"

namespace acc {

void attachElementwiseGradients(MLIRContext &context);
/// Of an op of `arith` or `math`; null if it has none.
Value elementwiseStablehlo(Builder &b, Operation *op);

LogicalResult verifyShape(Operation *op, Value value, ArrayRef<int64_t> expected, StringRef what);
/// The dimensions must exist and differ.
LogicalResult verifyDims(Operation *op, ArrayRef<int64_t> dims, int64_t rank);

/// It wraps, as the kernels do.
int64_t combineIntegers(Reduction kind, int64_t a, int64_t b);

/// Ends a canonicalisation.
inline LogicalResult replace(PatternRewriter &rewriter, Operation *op, Value replacement) {
  rewriter.replaceOp(op, replacement);
  return success();
}

inline ShapedType typeOf(Value value) { return cast<ShapedType>(value.getType()); }

} // namespace acc
