#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "acc/Passes/Passes.h.inc"

namespace {

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    DenseSet<Value> active = findActiveValues(function);
    Value loss = returnOf(function).getOperand(0);
    SmallVector<Operation *> forward =
        llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));

    Builder b(returnOf(function));
    b.setLoc(loss.getLoc());
    DenseMap<Value, Value> gradients{{loss, b.fullLike(loss, 1)}};
    llvm::MapVector<StringAttr, Value> ofParameters;
    auto addTo = [&](Value &total, Value part) { total = total ? b.add(total, part) : part; };
    bool missesRule = false;

    for (Operation *op : llvm::reverse(forward)) {
      Value g = op->getNumResults() > 0 ? gradients.lookup(op->getResult(0)) : Value();
      if (!g || !active.contains(op->getResult(0)))
        continue;
      b.setLoc(op->getLoc());
      if (auto read = dyn_cast<ReadOp>(op)) {
        addTo(ofParameters[read.getStateAttr().getAttr()], g);
        continue;
      }
      auto rule = dyn_cast<Differentiable>(op);
      if (!rule) {
        emitError(op->getLoc()) << op->getName() << " has no gradient rule";
        missesRule = true;
      }
      for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
        if (!active.contains(operand))
          continue;
        // Without a rule, go on with a placeholder, so that one run lists every such op.
        if (Value part = rule ? rule.gradient(b, index, b(g)) : b.fullLike(operand, 0))
          addTo(gradients[operand], part);
      }
    }
    if (missesRule)
      return signalPassFailure();
    if (ofParameters.empty()) {
      function.emitError() << "the loss depends on no trainable parameter";
      return signalPassFailure();
    }
    // Marked as soon as it is complete, a gradient can be sent while the rest are computed.
    for (auto [parameter, gradient] : ofParameters) {
      b.setInsertionPointAfterValue(gradient);
      b.setLoc(NameLoc::get(parameter));
      GradientOp::create(b, parameter.getValue(), gradient);
    }
  }
};

} // namespace
} // namespace acc
