// What several passes do alike.
#pragma once

#include "acc/Passes/Passes.h"

namespace acc {

/// Rewrites until nothing changes, folding, canonicalising and sharing equal ops on the way.
LogicalResult rewriteToFixedPoint(ModuleOp module, RewritePatternSet patterns);

/// Replaces a composite op by its definition.
void decompose(Decomposable op);

/// The ops of one kind, in order, as a list that stays valid while they are replaced.
template <typename Op>
SmallVector<Op> collect(Operation *root) {
  SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

/// The same without the bodies of scans, which are never sharded, staged or stored apart from them.
template <typename Op>
SmallVector<Op> collectOutsideScans(Operation *root) {
  return llvm::filter_to_vector(collect<Op>(root),
                                [](Operation *op) { return !op->getParentOfType<ScanOp>(); });
}

/// The function's block, and the body of each loop and scan.
SmallVector<Block *> blocksOf(func::FuncOp function);

/// For a binary op with a constant of equal elements on either side: the other side, and the value.
template <typename Op>
std::optional<std::pair<Value, double>> withConstant(Value value) {
  auto op = value.getDefiningOp<Op>();
  for (unsigned side = 0; op && side < 2; ++side)
    if (std::optional<double> number = splatOf(op.getOperand(side)))
      return std::pair(op.getOperand(1 - side), *number);
  return std::nullopt;
}

} // namespace acc
