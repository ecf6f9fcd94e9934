#include "Companions.h"

#include "Sharding.h"

#include "acc/IR/Script.h"
#include "acc/IR/StateLayout.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace acc {

namespace {

class Ties {
public:
  explicit Ties(ModuleOp module) : symbols(module) {
    for (StateOp state : module.getOps<StateOp>())
      if (state->hasAttr(attr::savedShape))
        views.insert({savedShapeOf(state), state.getType().getShape()});
    mainFunction(module).walk([&](Operation *op) { add(op); });
  }

  /// What stands for all that is tied to it.
  void *groupOf(StateOp state) { return groups.getOrInsertLeaderValue(state.getOperation()); }
  void *groupOf(Value value) { return groups.getOrInsertLeaderValue(value.getAsOpaquePointer()); }

private:
  /// Equal constants are one value, which unrelated tensors share.
  void tie(Value first, Value second) {
    if (!isFree(first) && !isFree(second))
      groups.unionSets(groupOf(first), groupOf(second));
  }

  void tieToState(StringRef name, Value value) {
    if (!isFree(value))
      groups.unionSets(groupOf(symbols.lookup<StateOp>(name)), groupOf(value));
  }

  bool changesView(ReshapeOp op) const {
    return views.contains({shapeOf(op.getInput()), shapeOf(op)}) ||
           views.contains({shapeOf(op), shapeOf(op.getInput())});
  }

  void add(Operation *op) {
    if (auto read = dyn_cast<ReadOp>(op)) {
      tieToState(read.getState(), read);
    } else if (auto write = dyn_cast<WriteOp>(op)) {
      tieToState(write.getState(), write.getValue());
    } else if (auto reshape = dyn_cast<ReshapeOp>(op); reshape && changesView(reshape)) {
      tie(reshape.getInput(), reshape);
    } else if (auto backward = dyn_cast<BackwardOp>(op)) {
      for (auto [variable, gradient] : llvm::zip(backward.getVariables(), backward.getGradients()))
        tie(variable, gradient);
    } else if (isElementwise(op) || isa<VariableOp>(op)) {
      for (Value operand : op->getOperands())
        tie(operand, op->getResult(0));
    }
  }

  SymbolTable symbols;
  DenseSet<std::pair<ArrayRef<int64_t>, ArrayRef<int64_t>>> views;
  llvm::EquivalenceClasses<void *> groups;
};

/// The gradient that a `step.backward` gives for this use, if it is as one of its variables.
Value gradientFor(OpOperand &use) {
  auto backward = dyn_cast<BackwardOp>(use.getOwner());
  unsigned first = backward ? backward.getVariables().getBeginOperandIndex() : UINT_MAX;
  return use.getOperandNumber() >= first ? backward->getResult(use.getOperandNumber() - first)
                                         : Value();
}

/// Makes `value` have the shape, while its users still see the old one.
void retype(Value value, ArrayRef<int64_t> shape) {
  auto old = cast<RankedTensorType>(value.getType());
  value.setType(old.clone(shape));
  OpBuilder b(value.getContext());
  b.setInsertionPointAfterValue(value);
  auto reshape = ReshapeOp::create(b, value.getLoc(), old, value);
  value.replaceUsesWithIf(
      reshape, [&](OpOperand &use) { return use.getOwner() != reshape && !gradientFor(use); });
}

/// Its gradient is then put together in the view, part by part.
void viewVariable(VariableOp variable, ArrayRef<int64_t> shape) {
  Builder b(variable);
  variable.getInputMutable().set(b.reshape(variable.getInput(), shape));
  for (OpOperand &use : variable->getUses())
    if (Value gradient = gradientFor(use))
      retype(gradient, shape);
  retype(variable, shape);
}

} // namespace

void nameOwners(ModuleOp module) {
  Ties ties(module);
  DenseMap<void *, StateOp> weights;
  for (StateOp state : module.getOps<StateOp>())
    if (holdsWeights(state))
      weights.try_emplace(ties.groupOf(state), state);
  for (StateOp state : module.getOps<StateOp>())
    if (StateOp weight = weights.lookup(ties.groupOf(state));
        weight && state.getKind() == StateKind::Moment && state.getType() == weight.getType())
      state.setOwner(weight.getSymName());
}

void spreadViews(ModuleOp module) {
  Ties ties(module);
  DenseMap<void *, StateOp> examples;
  for (StateOp state : module.getOps<StateOp>())
    if (state->hasAttr(attr::savedShape))
      examples.try_emplace(ties.groupOf(state), state);
  auto exampleFor = [&](void *group, ArrayRef<int64_t> shape) {
    StateOp example = examples.lookup(group);
    return example && savedShapeOf(example) == shape ? example : nullptr;
  };
  for (VariableOp variable : collect<VariableOp>(module))
    if (StateOp example = exampleFor(ties.groupOf(variable.getResult()), shapeOf(variable)))
      viewVariable(variable, example.getType().getShape());
  for (StateOp state : module.getOps<StateOp>())
    if (StateOp example = exampleFor(ties.groupOf(state), state.getType().getShape());
        example && !state->hasAttr(attr::savedShape) && !isFixed(state))
      viewState(state, example.getType().getShape());
}

void layOutLikeValues(ModuleOp module, StringAttr axis) {
  SymbolTable symbols(module);
  DenseSet<StringRef> loaded;
  module.walk([&](ReadOp read) { loaded.insert(read.getState()); });
  auto writes = llvm::filter_to_vector(collect<WriteOp>(module), [&](WriteOp write) {
    auto state = symbols.lookup<StateOp>(write.getState());
    bool isNew = !isFixed(state) && !loaded.contains(write.getState());
    return !splitAlong(state.getSplitsAttr(), axis) &&
           (state->hasAttr(attr::followsValue) || (axis == tensorAxis && isNew));
  });
  if (writes.empty())
    return;
  propagateShardings(mainFunction(module), axis);
  for (WriteOp write : writes) {
    auto result = dyn_cast<OpResult>(write.getValue());
    auto layouts = result ? result.getOwner()->getAttrOfType<ArrayAttr>(attr::layouts) : nullptr;
    if (!layouts)
      continue;
    size_t position = result.getOwner()->getNumOperands() + result.getResultNumber();
    auto state = symbols.lookup<StateOp>(write.getState());
    if (auto split = dyn_cast<SplitAttr>(layouts[position]); split && split.getRuns() == 1) {
      state.setSplitsAttr(appendSplit(state.getSplitsAttr(), split));
      state->removeAttr(attr::undecided);
    }
  }
  module.walk([](Operation *op) { op->removeAttr(attr::layouts); });
}

} // namespace acc
