#include "Emit.h"

#include "acc/IR/Module.h"

namespace acc::codegen {

static program::Address addressIn(Attribute addresses, size_t index) {
  auto address = cast<AddressAttr>(cast<ArrayAttr>(addresses)[index]);
  return {static_cast<program::Space>(address.getSpace()), address.getOffset(),
          address.getBuffer()};
}

program::Address addressOf(Operation *op, size_t index) {
  return addressIn(op->getAttr(attr::addresses), index);
}

program::Address addressOf(Value value) {
  if (auto result = dyn_cast<OpResult>(value))
    return addressOf(result.getOwner(), result.getResultNumber());
  unsigned number = cast<BlockArgument>(value).getArgNumber();
  Operation *owner = value.getParentBlock()->getParentOp();
  if (auto function = dyn_cast<func::FuncOp>(owner))
    return addressIn(function.getArgAttr(number, attr::addresses), 0);
  return addressIn(owner->getAttr(isa<ScanOp>(owner) ? attr::bodyAddresses : attr::addresses),
                   number);
}

int64_t axisNumber(ModuleOp module, StringRef name) {
  std::vector<program::MeshAxis> mesh = meshOf(module);
  return std::ranges::find(mesh, name.str(), &program::MeshAxis::name) - mesh.begin();
}

} // namespace acc::codegen
