// How a fused region reads its inputs. Fusion, memory planning and code generation must agree on
// it.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

/// On a reduction of [chunks, chunk, columns] over the middle, of which only a later stage reads
/// the result. A kernel can make it while it passes over the input for other results.
inline constexpr StringLiteral partialAttrName = "step.partial";
bool isPartial(Value value);

/// Whether the op has loops of its own, and so is the one result of its kernel.
inline bool hasOwnKernel(Operation *op) { return isa<ScatterOp, CumulateOp, MergeOp>(op); }

/// Element p of a value reads element p / divisor of a leaf, in row-major order. So 1 is the same
/// element, and a row's length is one element for each row.
using Divisor = int64_t;
/// The leaf is read in some other way.
inline constexpr Divisor irregular = 0;

using Accesses = llvm::SmallMapVector<Value, Divisor, 8>;

/// Adds how computing `root` reads each value at which `isLeaf` stops the search. For a reduction
/// of rows or a partial one, the elements counted are those of its input.
void collectAccesses(Value root, function_ref<bool(Value)> isLeaf, Accesses &accesses);

/// A kernel over rows passes over each row several times: a value's phase is the number of passes
/// that must end before it can be computed.
DenseMap<Value, int64_t> phasesOf(FusionOp fusion);

/// Whether the kernel may store a result over one of its inputs.
bool canOverwrite(FusionOp fusion, unsigned input, unsigned result);

/// The bytes that an op reads and writes, with each element counted at most once.
int64_t bytesMoved(Operation *op);

/// How a result's rows lie in memory: `length` elements each, `pitch` apart.
struct Spacing {
  int64_t length = 0, pitch = 0;

  bool operator==(const Spacing &) const = default;
};
/// Nothing if the result is dense.
std::optional<Spacing> spacingOf(Value result);

/// Keys a map by kernel: fusions are equal if they differ only in where their arguments lie.
struct SameKernel : DenseMapInfo<Operation *> {
  static unsigned getHashValue(Operation *fusion);
  static bool isEqual(Operation *a, Operation *b);
};

} // namespace acc
