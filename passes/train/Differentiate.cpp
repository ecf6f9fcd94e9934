#include "../Rewriting.h"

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

void addTo(Builder &b, Value &total, Value part) { total = total ? b.add(total, part) : part; }

/// Builds, before `end`, the gradient of each active value that the loss depends on. `arrive` sees
/// each op with its result's gradient, and says whether the gradient goes on to the operands.
LogicalResult sweepBack(Operation *end, Value loss, const DenseSet<Value> &active, bool scalesLoss,
                        function_ref<bool(Builder &, Operation *, Value)> arrive) {
  SmallVector<Operation *> forward = opsBefore(end);
  Builder b(end);
  b.setLoc(backwardOf(loss.getLoc()));
  DenseMap<Value, Value> gradients{
      {loss, scalesLoss ? lossScale(b, end->getParentOfType<ModuleOp>()) : b.fullLike(loss, 1)}};
  bool missesRule = false;

  for (Operation *op : llvm::reverse(forward)) {
    Value g = op->getNumResults() > 0 ? gradients.lookup(op->getResult(0)) : Value();
    if (!g || !active.contains(op->getResult(0)))
      continue;
    b.setLoc(backwardOf(op->getLoc()));
    if (!arrive(b, op, g))
      continue;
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
        addTo(b, gradients[operand], part);
    }
  }
  return failure(missesRule);
}

/// Marked as soon as it is complete, a gradient can be sent while the rest are computed.
Value markGradient(StringAttr parameter, Value gradient) {
  Builder b(NameLoc::get(parameter), parameter.getContext());
  b.setInsertionPointAfterValue(gradient);
  return GradientOp::create(b, parameter.getValue(), gradient);
}

LogicalResult differentiateLoss(func::FuncOp function, bool scalesLoss) {
  llvm::MapVector<StringAttr, Value> ofParameters;
  auto arrive = [&](Builder &b, Operation *op, Value g) {
    auto read = dyn_cast<ReadOp>(op);
    if (read)
      addTo(b, ofParameters[read.getStateAttr().getAttr()], g);
    return !read;
  };
  func::ReturnOp end = returnOf(function);
  if (failed(sweepBack(end, end.getOperand(0), findActiveValues(function), scalesLoss, arrive)))
    return failure();
  if (ofParameters.empty())
    return function.emitError() << "the loss depends on no trainable parameter";
  for (auto [parameter, gradient] : ofParameters)
    markGradient(parameter, gradient);
  return success();
}

DenseSet<Value> findValuesAfterVariables(BackwardOp backward) {
  DenseSet<Value> active(llvm::from_range, backward.getVariables());
  for (Operation *op : opsBefore(backward))
    if (!isa<StopGradientOp>(op) &&
        llvm::any_of(op->getOperands(), [&](Value x) { return active.contains(x); }))
      for (Value result : op->getResults())
        if (isFloat(result))
          active.insert(result);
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
  auto arrive = [&](Builder &, Operation *op, Value g) {
    if (isa<VariableOp>(op))
      found[op->getResult(0)] = g;
    return true;
  };
  if (failed(sweepBack(backward, backward.getLoss(), findValuesAfterVariables(backward),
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
