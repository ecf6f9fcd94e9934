#include "acc/IR/StateLayout.h"

#include "acc/IR/Module.h"
#include "acc/IR/Script.h"
#include "acc/IR/Stages.h"

#include "mlir/AsmParser/AsmParser.h"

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
  func::FuncOp function = mainFunction(state->getParentOfType<ModuleOp>());
  for (WriteOp write : function.getOps<WriteOp>()) {
    if (write.getState() != state.getSymName())
      continue;
    b.setInsertionPoint(write);
    write.getValueMutable().set(ReshapeOp::create(b, write.getLoc(), type, write.getValue()));
  }
  for (ReadOp read : function.getOps<ReadOp>()) {
    if (read.getState() != state.getSymName())
      continue;
    read.getResult().setType(type);
    b.setInsertionPointAfter(read);
    auto reshape = ReshapeOp::create(b, read.getLoc(), old, read);
    read.getResult().replaceAllUsesExcept(reshape, reshape);
  }
}

void adoptTensorLayouts(ModuleOp module, ModuleOp example) {
  SymbolTable examples(stagesOf(example).front());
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

std::string printLayout(StateOp state) {
  NamedAttrList layout;
  for (StringRef name : {state.getSplitsAttrName().getValue(), StringRef(attr::stage)})
    if (Attribute value = state->getAttr(name))
      layout.set(name, value);
  if (state->hasAttr(attr::savedShape))
    layout.set("view", DenseI64ArrayAttr::get(state.getContext(), state.getType().getShape()));
  std::string printed;
  llvm::raw_string_ostream(printed) << layout.getDictionary(state.getContext());
  return printed;
}

void adoptLayout(StateOp state, StringRef layout) {
  state->setAttr(attr::laidOut, UnitAttr::get(state.getContext()));
  for (NamedAttribute part : cast<DictionaryAttr>(parseAttribute(layout, state.getContext()))) {
    if (part.getName() != "view") {
      state->setAttr(part.getName(), part.getValue());
      continue;
    }
    state->setAttr(attr::savedShape,
                   DenseI64ArrayAttr::get(state.getContext(), savedShapeOf(state)));
    state.setType(state.getType().clone(cast<DenseI64ArrayAttr>(part.getValue()).asArrayRef()));
  }
}

std::optional<int64_t> pinnedDim(StateOp state, StringRef axis) {
  if (state->hasAttr(attr::laidOut)) {
    SplitAttr split = splitAlong(state.getSplitsAttr(), axis);
    return split ? split.getDim() : -1;
  }
  auto pin = state->getAttrOfType<ArrayAttr>(attr::pin);
  if (!pin)
    return std::nullopt;
  const auto *found = llvm::find(pin, StringAttr::get(state.getContext(), axis));
  return found == pin.end() ? -1 : found - pin.begin();
}

} // namespace acc
