#include "Companions.h"
#include "Sharding.h"

#include "acc/IR/StateLayout.h"

#include <regex>

namespace acc {

#define GEN_PASS_DEF_PINSHARDINGS
#include "acc/Passes/Passes.h.inc"

namespace {

/// A partial function numbers its state, and gives a parameter's own name as an alias.
StringRef searchedName(StateOp state, bool isPartial) {
  ArrayAttr aliases = state.getAliasesAttr();
  return !isPartial ? state.getSymName() : aliases ? cast<StringAttr>(aliases[0]).getValue() : "";
}

LogicalResult applyPin(ModuleOp module, StringRef pin, ArrayRef<std::string> axes, bool isPartial) {
  auto refuse = [&] {
    return emitError(UnknownLoc::get(module.getContext())) << "--shard '" << pin << "': ";
  };
  auto [pattern, spec] = pin.rsplit('=');
  std::regex expression;
  try {
    expression.assign(pattern.str());
  } catch (const std::regex_error &) {
    return refuse() << "'" << pattern << "' is no regular expression";
  }
  SmallVector<StringRef> dims;
  for (StringRef word : llvm::split(spec, ',')) {
    StringRef axis = word.trim() == "_" || spec == "whole" ? "" : word.trim();
    if (word.trim().empty() ||
        (!axis.empty() && (!llvm::is_contained(axes, axis) || llvm::is_contained(dims, axis))))
      return refuse()
             << "after '=' write `whole`, or for each dimension `_` or an axis of the mesh ("
             << (axes.empty() ? "one device has no axes" : llvm::join(axes, ", "))
             << "), each at most once";
    dims.push_back(axis);
  }

  // Another function may have the parameter.
  bool matched = isPartial;
  for (StateOp state : module.getOps<StateOp>()) {
    StringRef name = searchedName(state, isPartial);
    if (!holdsWeights(state) || name.empty() || !std::regex_search(name.str(), expression))
      continue;
    ArrayRef<int64_t> shape = savedShapeOf(state);
    if (spec != "whole" && dims.size() != shape.size())
      return refuse() << "it has " << dims.size() << " dimensions, and '" << name << "' the shape ["
                      << shape << "]";
    state->setAttr(attr::pin, OpBuilder(module).getStrArrayAttr(dims));
    matched = true;
  }
  return matched ? success() : refuse() << "it matches no parameter";
}

struct PinShardings : impl::PinShardingsBase<PinShardings> {
  using Base::Base;

  void runOnOperation() override {
    for (const std::string &pin : pins)
      if (failed(applyPin(getOperation(), pin, llvm::to_vector(axes), partial)))
        return signalPassFailure();
    nameOwners(getOperation());
  }
};

} // namespace
} // namespace acc
