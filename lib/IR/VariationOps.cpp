#include "Rules.h"

namespace acc {

Value VariationOp::gradient(Builder &b, unsigned operand, Expr g) { return g; }

SmallVector<Value> VariationOp::decompose(Builder &b) { return {b.fullLike(getInput(), 0)}; }

} // namespace acc
