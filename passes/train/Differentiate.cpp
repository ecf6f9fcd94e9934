#include "Backward.h"

#include "acc/IR/Blocks.h"
#include "acc/IR/Precision.h"
#include "acc/IR/Script.h"

namespace acc {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "acc/Passes/Passes.h.inc"

namespace {

SmallVector<Operation *> opsBefore(Operation *end) {
  return llvm::to_vector(
      llvm::make_pointer_range(llvm::make_range(end->getBlock()->begin(), end->getIterator())));
}

/// Builds, before `end`, the gradient of each active value that the loss depends on.
LogicalResult sweepBack(Builder &b, Operation *end, Value loss, const DenseSet<Value> &active,
                        bool scalesLoss, BackwardSweep::Arrival arrive) {
  SmallVector<Operation *> forward = opsBefore(end);
  b.setLoc(backwardOf(loss.getLoc()));
  BackwardSweep sweep(b, active);
  sweep.add(loss,
            scalesLoss ? lossScale(b, end->getParentOfType<ModuleOp>()) : b.fullLike(loss, 1));
  return sweep.run(forward, arrive);
}

/// Marked as soon as it is complete, a gradient can be sent while the rest are computed.
Value markGradient(StringAttr parameter, Value gradient) {
  Builder b(NameLoc::get(parameter), parameter.getContext());
  b.setInsertionPointAfterValue(gradient);
  return GradientOp::create(b, parameter.getValue(), gradient);
}

LogicalResult differentiateLoss(func::FuncOp function, bool scalesLoss) {
  llvm::MapVector<StringAttr, Value> ofParameters;
  func::ReturnOp end = returnOf(function);
  Builder b(end);
  auto arrive = [&](Operation *op, Value g) {
    auto read = dyn_cast<ReadOp>(op);
    if (read) {
      Value &total = ofParameters[read.getStateAttr().getAttr()];
      total = total ? b.add(total, g) : g;
    }
    return !read;
  };
  if (failed(sweepBack(b, end, end.getOperand(0), findActiveValues(function), scalesLoss, arrive)))
    return failure();
  if (ofParameters.empty())
    return function.emitError() << "the loss depends on no trainable parameter";
  for (auto [parameter, gradient] : ofParameters)
    markGradient(parameter, gradient);
  return success();
}

DenseSet<Value> findValuesAfterVariables(BackwardOp backward) {
  DenseSet<Value> active(llvm::from_range, backward.getVariables());
  for (Operation *op : opsBefore(backward)) {
    spreadActivity(op, active);
    // So is each gradient of an earlier backward pass.
    if (isa<BackwardOp>(op) && op->getNumResults() > 0 && active.contains(op->getResult(0)))
      active.insert_range(op->getResults());
  }
  return active;
}

bool differentiatesGradient(BackwardOp backward) {
  DenseSet<Value> active = findValuesAfterVariables(backward);
  DenseSet<Value> needed{backward.getLoss()};
  SmallVector<Operation *> forward = opsBefore(backward);
  for (Operation *op : llvm::reverse(forward)) {
    if (llvm::none_of(op->getResults(),
                      [&](Value x) { return needed.contains(x) && active.contains(x); }))
      continue;
    if (isa<BackwardOp>(op))
      return true;
    needed.insert_range(op->getOperands());
  }
  return false;
}

LogicalResult resolve(BackwardOp backward, SymbolTable &symbols, bool marksGradients) {
  DenseMap<Value, Value> found;
  auto arrive = [&](Operation *op, Value g) {
    if (isa<VariableOp>(op))
      found[op->getResult(0)] = g;
    return true;
  };
  Builder b(backward);
  if (failed(sweepBack(b, backward, backward.getLoss(), findValuesAfterVariables(backward),
                       /*scalesLoss=*/false, arrive)))
    return failure();
  for (auto [variable, result] : llvm::zip(backward.getVariables(), backward.getGradients())) {
    Value gradient = found.lookup(variable);
    auto marker = variable.getDefiningOp<VariableOp>();
    auto read = marker ? marker.getInput().getDefiningOp<ReadOp>() : nullptr;
    if (!gradient)
      gradient = Builder(backward).fullLike(variable, 0);
    else if (marksGradients && read && !result.use_empty() &&
             symbols.lookup<StateOp>(read.getState()).getKind() == StateKind::Parameter)
      gradient = markGradient(read.getStateAttr().getAttr(), gradient);
    result.replaceAllUsesWith(gradient);
  }
  backward.erase();
  return success();
}

LogicalResult resolveBackwardOps(func::FuncOp function) {
  SmallVector<BackwardOp> backwards = collect<BackwardOp>(function);
  bool secondOrder =
      llvm::any_of(llvm::drop_begin(backwards, backwards.empty() ? 0 : 1), differentiatesGradient);
  // A composite's gradient reads its further results, which carry no gradient themselves.
  while (secondOrder && !collect<Decomposable>(function).empty())
    llvm::for_each(collect<Decomposable>(function), decompose);
  SymbolTable symbols(function->getParentOp());
  for (BackwardOp backward : backwards)
    if (failed(resolve(backward, symbols, /*marksGradients=*/!secondOrder)))
      return failure();
  for (VariableOp variable : collect<VariableOp>(function)) {
    variable.replaceAllUsesWith(variable.getInput());
    variable.erase();
  }
  return success();
}

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    if (failed(isScript(function) ? resolveBackwardOps(function)
                                  : differentiateLoss(function, scalesLoss)))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
