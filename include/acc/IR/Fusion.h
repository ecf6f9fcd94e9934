// How a fused region reads its inputs. Fusion, memory planning and code generation must agree on
// it.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

/// Element p of a value reads element p / divisor of a leaf, in row-major order. So 1 is the same
/// element, and a row's length is one element for each row.
using Divisor = int64_t;
/// The leaf is read in some other way.
inline constexpr Divisor irregular = 0;

using Accesses = llvm::SmallMapVector<Value, Divisor, 8>;

/// Adds how computing `root` reads each value at which `isLeaf` stops the search. For a reduction
/// of rows, the elements counted are those of its input.
void collectAccesses(Value root, function_ref<bool(Value)> isLeaf, Accesses &accesses);

/// A kernel over rows passes over each row several times: a value's phase is the number of passes
/// that must end before it can be computed.
DenseMap<Value, int64_t> phasesOf(FusionOp fusion);

/// Whether the kernel may store a result over one of its inputs.
bool canOverwrite(FusionOp fusion, unsigned input, unsigned result);

} // namespace acc
