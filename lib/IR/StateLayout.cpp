#include "acc/IR/StateLayout.h"

#include "acc/IR/Module.h"

namespace acc {

ArrayRef<int64_t> savedShapeOf(StateOp state) {
  auto saved = state->getAttrOfType<DenseI64ArrayAttr>(attr::savedShape);
  return saved ? saved.asArrayRef() : cast<ShapedType>(state.getType()).getShape();
}

void viewState(StateOp state, ArrayRef<int64_t> shape) {
  auto old = cast<RankedTensorType>(state.getType());
  RankedTensorType type = old.clone(shape);
  OpBuilder b(state);
  state->setAttr(attr::savedShape, b.getDenseI64ArrayAttr(old.getShape()));
  state.setType(type);
  if (auto elements = dyn_cast_or_null<DenseElementsAttr>(state.getInitAttr()))
    state.setInitAttr(elements.reshape(type));
  for (ReadOp read : mainFunction(state->getParentOfType<ModuleOp>()).getOps<ReadOp>()) {
    if (read.getState() != state.getSymName())
      continue;
    read.getResult().setType(type);
    b.setInsertionPointAfter(read);
    auto reshape = ReshapeOp::create(b, read.getLoc(), old, read);
    read.getResult().replaceAllUsesExcept(reshape, reshape);
  }
}

void adoptTensorLayouts(ModuleOp module, ModuleOp example) {
  SymbolTable examples(example);
  for (StateOp state : module.getOps<StateOp>()) {
    auto same = examples.lookup<StateOp>(state.getSymName());
    if (!same)
      continue;
    if (same->hasAttr(attr::savedShape))
      viewState(state, cast<ShapedType>(same.getType()).getShape());
    if (SplitAttr split = splitAlong(same.getSplitsAttr(), tensorAxis))
      state.setSplitsAttr(appendSplit({}, split));
  }
}

std::optional<int64_t> pinnedDim(StateOp state, StringRef axis) {
  auto pin = state->getAttrOfType<ArrayAttr>(attr::pin);
  if (!pin)
    return std::nullopt;
  const auto *found = llvm::find(pin, StringAttr::get(state.getContext(), axis));
  return found == pin.end() ? -1 : found - pin.begin();
}

} // namespace acc
