// The ops of a script's call, apart from their numbers. Calls of one form can share a function,
// which takes the numbers that differ as scalars.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

namespace attr {
/// On an op: for each of its `numbersOf`, the variable that gives it, or `noVariable`.
inline constexpr StringLiteral variables = "step.variables";
/// On the function: each variable's largest value, or 0 if it is no size.
inline constexpr StringLiteral bounds = "step.bounds";
/// On the function: for each call that it was asked to describe, its digest, its numbers, its
/// tables, and which of those are sizes.
inline constexpr StringLiteral forms = "step.forms";
} // namespace attr

inline constexpr int64_t noVariable = -1;

/// The scalar that holds it, or for a table the input.
inline std::string variableName(int64_t variable) { return "variable." + std::to_string(variable); }

/// The elements of a constant whose numbers differ, such as the places that a resize reads; or
/// null.
DenseElementsAttr tableOf(Operation *op);

/// The sizes of the op's results, and then what else `bound-sizes` can take from a variable: a
/// constant, a rate, offsets or a count of turns. A float is given as the bits of a double, and a
/// table as its hash.
SmallVector<int64_t> numbersOf(Operation *op);

inline int64_t countSizes(ValueRange results) {
  return llvm::sum_of(llvm::map_range(results, rankOf), int64_t{0});
}

/// Tells apart any two sequences of ops that differ in more than their numbers.
std::string digestOfForm(ArrayRef<Operation *> ops, ValueRange operands, ValueRange results);

} // namespace acc
