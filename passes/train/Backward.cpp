#include "Backward.h"

#include "acc/IR/Blocks.h"

namespace acc {

void BackwardSweep::add(Value value, Value part) {
  if (!part || !active.contains(value))
    return;
  Value &total = gradients[value];
  total = total ? b.add(total, part) : part;
}

LogicalResult BackwardSweep::run(ArrayRef<Operation *> forward, Arrival arrive) {
  bool missesRule = false;
  for (Operation *op : llvm::reverse(forward)) {
    if (llvm::none_of(op->getResults(), [&](Value result) { return gradientOf(result); }))
      continue;
    b.setLoc(backwardOf(op->getLoc()));
    if (auto scan = dyn_cast<ScanOp>(op)) {
      missesRule |= failed(passThroughScan(scan));
      continue;
    }
    Value g = gradientOf(op->getResult(0));
    if (!g || (arrive && !arrive(op, g)))
      continue;
    auto rule = dyn_cast<Differentiable>(op);
    if (!rule) {
      emitError(op->getLoc()) << op->getName() << " has no gradient rule";
      missesRule = true;
    }
    // Without a rule, go on with a placeholder, so that one run lists every such op.
    for (auto [index, operand] : llvm::enumerate(op->getOperands()))
      if (active.contains(operand))
        add(operand, rule ? rule.gradient(b, index, b(g)) : b.fullLike(operand, 0));
  }
  return failure(missesRule);
}

} // namespace acc
