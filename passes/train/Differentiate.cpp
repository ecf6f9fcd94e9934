#include "Backward.h"

#include "acc/IR/Blocks.h"

namespace acc {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "acc/Passes/Passes.h.inc"

namespace {

SmallVector<Operation *> opsBefore(Operation *end) {
  return llvm::to_vector(
      llvm::make_pointer_range(llvm::make_range(end->getBlock()->begin(), end->getIterator())));
}

/// Marked as soon as it is complete, a gradient can be sent while the rest are computed.
Value markGradient(StringAttr parameter, Value gradient) {
  Builder b(NameLoc::get(parameter), parameter.getContext());
  b.setInsertionPointAfterValue(gradient);
  return GradientOp::create(b, parameter.getValue(), gradient);
}

DenseSet<Value> findValuesAfterVariables(BackwardOp backward) {
  DenseSet<Value> active(llvm::from_range, backward.getVariables());
  for (Operation *op : opsBefore(backward)) {
    spreadActivity(op, active);
    // So is each gradient of an earlier backward pass.
    if (isa<BackwardOp>(op) &&
        llvm::any_of(op->getOperands(), [&](Value x) { return active.contains(x); }))
      active.insert_range(op->getResults());
  }
  return active;
}

bool differentiatesGradient(BackwardOp backward) {
  DenseSet<Value> active = findValuesAfterVariables(backward);
  DenseSet<Value> needed(llvm::from_range, backward.getOutputs());
  SmallVector<Operation *> forward = opsBefore(backward);
  for (Operation *op : llvm::reverse(forward)) {
    if (llvm::none_of(op->getResults(),
                      [&](Value x) { return needed.contains(x) && active.contains(x); }))
      continue;
    if (isa<BackwardOp>(op))
      return true;
    if (!llvm::is_contained(backward.getVariables(), op->getResult(0)))
      needed.insert_range(op->getOperands());
  }
  return false;
}

LogicalResult resolve(BackwardOp backward, SymbolTable &symbols, bool marksGradients,
                      bool marksSeed) {
  DenseSet<Value> variables(llvm::from_range, backward.getVariables());
  auto goesOn = [&](Operation *op, Value) { return !variables.contains(op->getResult(0)); };
  Builder b(backward);
  SmallVector<Operation *> forward = opsBefore(backward);
  DenseSet<Value> active = findValuesAfterVariables(backward);
  b.setLoc(backwardOf(backward.getOutputs().front().getLoc()));
  BackwardSweep sweep(b, active);
  for (auto [output, seed] : llvm::zip(backward.getOutputs(), backward.getSeeds()))
    sweep.add(output, marksSeed ? Value(b.make<SeedOp>(seed)) : seed);
  if (failed(sweep.run(forward, goesOn)))
    return failure();
  auto isReached = [&](Value variable) { return static_cast<bool>(sweep.gradientOf(variable)); };
  if (backward.getForOptimizer() && llvm::none_of(variables, isReached))
    return backward->getParentOp()->emitError() << "the loss depends on no trainable parameter";
  for (auto [variable, result] : llvm::zip(backward.getVariables(), backward.getGradients())) {
    Value gradient = sweep.gradientOf(variable);
    auto marker = variable.getDefiningOp<VariableOp>();
    auto read = marker ? marker.getInput().getDefiningOp<ReadOp>() : nullptr;
    if (!gradient && result.use_empty())
      continue;
    if (!gradient)
      gradient = Builder(backward).fullLike(variable, 0);
    else if (marksGradients && read && (backward.getForOptimizer() || !result.use_empty()) &&
             symbols.lookup<StateOp>(read.getState()).getKind() == StateKind::Parameter)
      gradient = markGradient(read.getStateAttr().getAttr(), gradient);
    result.replaceAllUsesWith(gradient);
  }
  backward.erase();
  return success();
}

LogicalResult resolveBackwardOps(func::FuncOp function, bool marksSeeds) {
  SmallVector<BackwardOp> backwards = collect<BackwardOp>(function);
  bool secondOrder =
      llvm::any_of(llvm::drop_begin(backwards, backwards.empty() ? 0 : 1), differentiatesGradient);
  // A composite's gradient reads its further results, which carry no gradient themselves.
  while (secondOrder && !collect<Decomposable>(function).empty())
    llvm::for_each(collect<Decomposable>(function), decompose);
  SymbolTable symbols(function->getParentOp());
  for (BackwardOp backward : backwards)
    if (failed(resolve(backward, symbols, /*marksGradients=*/!secondOrder, marksSeeds)))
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
    if (failed(resolveBackwardOps(mainFunction(getOperation()), marksSeeds)))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
