#include "../Rewriting.h"

#include "llvm/ADT/TypeSwitch.h"

namespace acc {

#define GEN_PASS_DEF_MIXPRECISION
#include "acc/Passes/Passes.h.inc"

namespace {

/// Products of positions and frequencies, as in rotary embeddings, need fp32 and cost nothing. So
/// a dot is narrowed only if it depends on a weight.
DenseSet<Operation *> findOpsAfterWeights(func::FuncOp function) {
  SymbolTable symbols(function->getParentOp());
  DenseSet<Operation *> found;
  for (Operation &op : function.front()) {
    auto read = dyn_cast<ReadOp>(op);
    if ((read && holdsWeights(symbols.lookup<StateOp>(read.getState()))) ||
        llvm::any_of(op.getOperands(), [&](Value x) { return found.contains(x.getDefiningOp()); }))
      found.insert(&op);
  }
  return found;
}

DenseSet<Operation *> findOpsBeforeProducts(func::FuncOp function) {
  DenseSet<Operation *> found;
  for (Operation &op : llvm::reverse(function.front()))
    if (llvm::any_of(op.getUsers(), [&](Operation *user) {
          return isProduct(user) || isa<ScanOp>(user) || found.contains(user);
        }))
      found.insert(&op);
  return found;
}

/// The products with a marked operand. Those of the backward pass read the same marks.
DenseSet<Operation *> takeMarks(func::FuncOp function) {
  DenseSet<Operation *> visited, products;
  SmallVector<Operation *> pending;
  for (FullPrecisionOp mark : collect<FullPrecisionOp>(function))
    pending.push_back(mark);
  while (!pending.empty())
    for (Operation *user : pending.pop_back_val()->getUsers())
      if (isProduct(user) || isa<ScanOp>(user))
        user->walk([&](Operation *op) { products.insert(op); });
      else if (user->hasTrait<Movement>() && visited.insert(user).second)
        pending.push_back(user);
  for (FullPrecisionOp mark : collect<FullPrecisionOp>(function)) {
    mark.replaceAllUsesWith(mark.getInput());
    mark.erase();
  }
  return products;
}

/// A mask that is merely very low must stay finite, since a row of infinities means something else.
Expr withinRange(Expr bias, Type element) {
  double lowest = element.isF16() ? -65504 : -1e38;
  Builder &b = bias.builder();
  Expr raised = b.maximum(bias, lowest);
  return b.select(equal(bias, -HUGE_VAL), bias, raised);
}

class Narrower {
public:
  explicit Narrower(Type element) : element(element) {}

  void narrowProduct(Operation *op, bool keepsWideResult) {
    Builder b(op);
    Value statistics;
    Value bias;
    llvm::TypeSwitch<Operation *>(op).Case<AttentionOp, AttentionGradientOp>([&](auto attention) {
      statistics = attention.getStatistics();
      bias = attention.getBias();
    });
    if (bias && !narrowed.contains(bias))
      narrowed[bias] = b.convert(withinRange(b(bias), element), element);
    for (OpOperand &operand : op->getOpOperands())
      if (isFloat(operand.get()) && operand.get() != statistics)
        operand.set(narrow(b, operand.get()));

    b.setInsertionPointAfter(op);
    for (Value result : op->getResults()) {
      if (keepsWideResult || result == statistics)
        continue;
      auto wide = cast<ShapedType>(result.getType());
      result.setType(wide.clone(element));
      auto widened = arith::ExtFOp::create(b, wide, result);
      result.replaceAllUsesExcept(widened, widened);
      narrowed[widened] = result;
    }
  }

private:
  /// Casts ahead of reshapes, transposes and slices, so that those can still become strides.
  /// Ahead of a broadcast there is less to cast.
  Value narrow(Builder &b, Value x) {
    if (Value known = narrowed.lookup(x))
      return known;
    Operation *op = x.getDefiningOp();
    Value result = isa_and_nonnull<ReshapeOp, TransposeOp, SliceOp, BroadcastOp>(op)
                       ? b.remake(op, narrow(b, op->getOperand(0)),
                                  cast<ShapedType>(x.getType()).clone(element))
                             ->getResult(0)
                       : Value(b.convert(x, element));
    return narrowed[x] = result;
  }

  Type element;
  DenseMap<Value, Value> narrowed;
};

struct MixPrecision : impl::MixPrecisionBase<MixPrecision> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    DenseSet<Operation *> marked = takeMarks(function);
    DenseSet<Operation *> afterWeights = findOpsAfterWeights(function);
    DenseSet<Operation *> beforeProducts = findOpsBeforeProducts(function);
    OpBuilder b(function);
    Narrower narrower(fp16 ? b.getF16Type() : b.getBF16Type());
    for (Operation *op : collect<Operation *>(function)) {
      if (!isProduct(op) || marked.contains(op) || !elementTypeOf(op->getResult(0)).isF32())
        continue;
      // A dot that no product follows is a weight's gradient, which is summed in fp32.
      Operation *outermost = function.front().findAncestorOpInBlock(*op);
      if (!isContraction(op) || afterWeights.contains(outermost))
        narrower.narrowProduct(op, isContraction(outermost) && !beforeProducts.contains(op));
    }
  }
};

} // namespace
} // namespace acc
