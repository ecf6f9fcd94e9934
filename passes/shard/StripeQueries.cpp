#include "Sharding.h"
#include "acc/IR/Attention.h"

namespace acc {

#define GEN_PASS_DEF_STRIPEQUERIES
#include "acc/Passes/Passes.h.inc"

namespace {

/// Gives device p those of all devices' entries whose place in their part is p, modulo the devices.
class Dealer {
public:
  Dealer(Builder &b, StringAttr axis, int64_t devices) : b(b), axis(axis), devices(devices) {}

  /// What it pads with is a query whose result is dropped.
  Value deal(Value x, int64_t dim) const {
    x = b.resizeDim(x, dim, roundUp(shapeOf(x)[dim], devices));
    Value stripes = b.moveDim(b.reshape(x, parted(x, dim, /*devicesFirst=*/false)), dim + 1, 0);
    return b.reshape(b.moveDim(exchange(stripes), 0, dim), shapeOf(x));
  }

  Value collect(Value x, int64_t dim, int64_t size) const {
    Value parts = b.moveDim(b.reshape(x, parted(x, dim, /*devicesFirst=*/true)), dim, 0);
    return b.resizeDim(b.reshape(b.moveDim(exchange(parts), 0, dim + 1), shapeOf(x)), dim, size);
  }

private:
  Shape parted(Value x, int64_t dim, bool devicesFirst) const {
    Shape shape = withSize(shapeOf(x), dim, shapeOf(x)[dim] / devices);
    shape.insert(shape.begin() + dim + (devicesFirst ? 0 : 1), devices);
    return shape;
  }

  Value exchange(Value x) const { return AllToAllOp::create(b, x.getType(), x, axis); }

  Builder &b;
  StringAttr axis;
  int64_t devices;
};

struct StripeQueries : impl::StripeQueriesBase<StripeQueries> {
  void runOnOperation() override {
    DenseMap<Value, Value> dealt;
    forEachAttention(getOperation(), [&](Operation *op) {
      if (auto axis = dyn_cast_or_null<StringAttr>(op->removeAttr(attr::striped)))
        stripe(op, axis, dealt);
    });
    eraseDeadOps(getOperation());
  }

  void stripe(Operation *op, StringAttr axis, DenseMap<Value, Value> &dealt) {
    Builder b(op);
    Dealer dealer(b, axis, axisSize(getOperation(), axis));
    FactorRule rule = *factorsOf(op);
    int64_t queries = rule.operands[0][Length];
    for (auto [operand, factors] : llvm::zip(op->getOpOperands(), rule.operands)) {
      std::optional<int64_t> dim = dimOfFactor(factors, queries);
      if (!dim)
        continue;
      Value &known = dealt[operand.get()];
      if (!known || known.getParentBlock() != op->getBlock())
        known = dealer.deal(operand.get(), *dim);
      operand.set(known);
    }

    b.setInsertionPointAfter(op);
    for (auto [result, factors] : llvm::zip(op->getResults(), rule.results)) {
      std::optional<int64_t> dim = dimOfFactor(factors, queries);
      if (!dim)
        continue;
      auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
      auto type = cast<RankedTensorType>(result.getType());
      result.setType(
          type.clone(withSize(type.getShape(), *dim, shapeOf(op->getOperand(0))[Length])));
      Value collected = dealer.collect(result, *dim, type.getShape()[*dim]);
      dealt[collected] = result;
      for (OpOperand *use : uses)
        use->set(collected);
    }
  }
};

} // namespace
} // namespace acc
