#include "Emit.h"

#include "acc/IR/Module.h"

namespace acc::codegen {

ArrayRef<int64_t> offsetsOf(Operation *op) {
  return op->getAttrOfType<DenseI64ArrayAttr>(attr::offsets).asArrayRef();
}

program::Offset offsetOf(Value value) {
  if (auto result = dyn_cast<OpResult>(value))
    return offsetsOf(result.getOwner())[result.getResultNumber()];
  unsigned number = cast<BlockArgument>(value).getArgNumber();
  Operation *owner = value.getParentBlock()->getParentOp();
  if (auto function = dyn_cast<func::FuncOp>(owner))
    return function.getArgAttrOfType<DenseI64ArrayAttr>(number, attr::offsets)[0];
  if (isa<ScanOp>(owner))
    return owner->getAttrOfType<DenseI64ArrayAttr>(attr::bodyOffsets)[number];
  return offsetsOf(owner)[number];
}

int64_t axisNumber(ModuleOp module, StringRef name) {
  SmallVector<AxisAttr> mesh = meshOf(module);
  return llvm::find_if(mesh, [&](AxisAttr axis) { return axis.getName() == name; }) - mesh.begin();
}

} // namespace acc::codegen
