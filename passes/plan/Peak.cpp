#include "Peak.h"

#include "acc/IR/Derived.h"

namespace acc {

/// What the updates of the optimizer's moments read, and the same tensors at earlier stages.
static DenseSet<Value> findGradients(func::FuncOp function) {
  SymbolTable symbols(function->getParentOp());
  SetVector<Value> found;
  function.walk([&](Operation *op) {
    if (!isa<WriteOp, DownloadOp>(op))
      return;
    auto state = symbols.lookup<StateOp>(op->getAttrOfType<FlatSymbolRefAttr>("state").getValue());
    auto update = op->getOperand(0).getDefiningOp<FusionOp>();
    if (update && state.getKind() == StateKind::Moment && !state->hasAttr(derivedAttrName))
      found.insert_range(update.getInputs());
  });
  for (size_t next = 0; next < found.size(); ++next) {
    auto result = dyn_cast<OpResult>(found[next]);
    Operation *op = result ? result.getOwner() : nullptr;
    if (auto loop = dyn_cast_or_null<LoopOp>(op)) {
      unsigned number = result.getResultNumber();
      found.insert_range(std::array{loop.getInits()[number],
                                    Value(loop.getBody()->getArgument(number)),
                                    loop.getBody()->getTerminator()->getOperand(number)});
    } else if (auto product = dyn_cast_or_null<MatmulOp>(op); product && product.getAddend()) {
      found.insert(product.getAddend());
    } else if (isa_and_nonnull<ViewOp, AssembleOp, AwaitOp, AllReduceOp, ReduceScatterOp>(op)) {
      found.insert_range(op->getOperands());
    } else if (isa_and_nonnull<FusionOp>(op)) {
      for (Value input : op->getOperands())
        if (elementTypeOf(input).isF32() && countOf(input) == countOf(result) &&
            shapeOf(input).take_back() == shapeOf(result).take_back())
          found.insert(input);
    }
  }
  return {llvm::from_range, found};
}

static bool isReadBy(Value value, function_ref<bool(Operation *)> isReader) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isa<ViewOp>(user) ? isReadBy(user->getResult(0), isReader) : isReader(user);
  });
}

ArrayAttr describePeak(func::FuncOp function, ArrayRef<Value> alive) {
  DenseSet<Value> gradients = findGradients(function);
  auto kindOf = [&](Value value) -> StringRef {
    Operation *op = value.getDefiningOp();
    if (isHostCopy(op) || isReadBy(value, isHostCopy))
      return "host copies";
    if (isa_and_nonnull<AllGatherOp, AllToAllOp>(op) ||
        isReadBy(value, llvm::IsaPred<AllGatherOp, ReduceScatterOp, AllToAllOp>))
      return "communication";
    return gradients.contains(value) ? "gradients" : "activations";
  };
  OpBuilder b(function);
  return b.getArrayAttr(llvm::map_to_vector(alive, [&](Value value) -> Attribute {
    return b.getDictionaryAttr({b.getNamedAttr("kind", b.getStringAttr(kindOf(value))),
                                b.getNamedAttr("name", b.getStringAttr(sourceName(value.getLoc()))),
                                b.getNamedAttr("type", TypeAttr::get(value.getType()))});
  }));
}

} // namespace acc
