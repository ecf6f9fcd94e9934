#include "LossScale.h"

#include "acc/IR/Blocks.h"
#include "acc/IR/Precision.h"
#include "acc/IR/Updates.h"

namespace acc {

#define GEN_PASS_DEF_SCALELOSS
#include "acc/Passes/Passes.h.inc"

/// So that a scaled gradient's square stays finite.
constexpr double largestScale = 0x1p48;

LossScale::LossScale(Builder &b, ModuleOp module) : b(b), module(module) {
  Expr kept = read(lossScaleState, b.getF32Type());
  Expr first = b.scalar("loss_scale", b.getF32Type());
  value = b.select(kept > 0.0, kept, first);
  skipped = read(skippedStepsState, b.getI64Type());
}

Expr LossScale::read(StringRef name, Type element) {
  auto type = RankedTensorType::get({}, element);
  if (!module.lookupSymbol(name)) {
    OpBuilder outside(mainFunction(module));
    StateOp::create(outside, NameLoc::get(b.getStringAttr(name)), StateKind::Moment, name, type);
  }
  return b.make<ReadOp>(type, name);
}

void LossScale::update(Expr isFinite, Expr skips) {
  b.setLoc(NameLoc::get(b.getStringAttr("loss_scale")));
  Expr clean = read(cleanStepsState, b.getI64Type()) + 1.0;
  Expr grows = b.convert(clean, b.getF32Type()) >= b.scalar("loss_scale_window", b.getF32Type());
  Expr grown = b.select(grows, b.minimum(value * 2.0, largestScale), value);
  WriteOp::create(b, lossScaleState, b.select(skips, value * 0.5, b.select(isFinite, grown, 0.0)));
  WriteOp::create(b, cleanStepsState, b.select(b.logicalOr(skips, grows), 0.0, clean));
  WriteOp::create(b, skippedStepsState, skipped + b.convert(skips, b.getI64Type()));
  appendResult(mainFunction(module), "loss_scale", value);
  appendResult(mainFunction(module), "skipped", b.convert(skips, b.getF32Type()));
}

namespace {

struct ScaleLoss : impl::ScaleLossBase<ScaleLoss> {
  void runOnOperation() override {
    SmallVector<Value> gradients;
    for (BackwardOp backward : collect<BackwardOp>(getOperation())) {
      Builder b(backward);
      b.setLoc(backwardOf(backward.getOutputs().front().getLoc()));
      Expr scale = LossScale(b, getOperation()).value;
      for (OpOperand &seed : backward.getSeedsMutable())
        seed.set(b(seed.get()) * b.convert(scale, elementTypeOf(seed.get())));
      b.setInsertionPointAfter(backward);
      for (Value scaled : backward.getGradients())
        if (!scaled.use_empty()) {
          Expr inverse = 1.0 / b.convert(scale, elementTypeOf(scaled));
          Value gradient = gradients.emplace_back(b(scaled) * inverse);
          scaled.replaceAllUsesExcept(gradient, gradient.getDefiningOp());
        }
    }
    // add-optimizer does the rest for its own gradients, along with clipping them.
    if (!gradients.empty())
      undoOnOverflow(gradients);
  }

  /// Below a scale of 1, a call takes effect whatever its gradients are, as it would in PyTorch.
  void undoOnOverflow(ArrayRef<Value> gradients) {
    func::FuncOp function = mainFunction(getOperation());
    Builder b(returnOf(function));
    LossScale scale(b, getOperation());
    Expr isFinite = totalNorm(b, gradients) < HUGE_VAL;
    Expr skips = b.logicalAnd(b.logicalNot(isFinite), scale.value > 1.0);
    DenseMap<StringRef, Value> oldValues;
    for (ReadOp read : function.getOps<ReadOp>())
      oldValues[read.getState()] = read;
    for (WriteOp write : collect<WriteOp>(function))
      if (Value old = oldValues.lookup(write.getState())) {
        b.setLoc(write.getLoc());
        write.getValueMutable().set(b.select(skips, old, write.getValue()));
        write->moveBefore(returnOf(function));
      }
    scale.update(isFinite, skips);
  }
};

} // namespace
} // namespace acc
