#include "../Rewriting.h"
#include "../Rows.h"

namespace acc {

#define GEN_PASS_DEF_GROUPROWS
#include "acc/Passes/Passes.h.inc"

namespace {

/// The routed products whose rows go one way. A sorted value has the type of its original.
class Route {
public:
  void group(Operation *op) {
    Builder b(op);
    if (!order)
      sortRows(b, op);
    auto matrix = [&](Value x) { return b.reshape(sorted(b, x), {rows, shapeOf(x).back()}); };
    Value result = op->getResult(0);
    if (auto outer = dyn_cast<RoutedOuterOp>(op)) {
      result.replaceAllUsesWith(GroupedMatmulOp::create(b, result.getType(), matrix(outer.getLhs()),
                                                        matrix(outer.getRhs()), starts,
                                                        /*transposed=*/false, outer.getShare()));
      return;
    }
    auto dot = cast<RoutedDotOp>(op);
    Value y = GroupedMatmulOp::create(b, dot.getType().clone({rows, shapeOf(dot).back()}),
                                      matrix(dot.getRows()), dot.getWeights(), starts,
                                      dot.getTransposed(), dot.getShare());
    Value back = b.select(b.broadcast(hasExpert, shapeOf(y), 0), b.take(y, places, 0), 0.0);
    // Not folded, so that it stands for this result alone.
    back = ReshapeOp::create(b, dot.getType(), back);
    result.replaceAllUsesWith(back);
    copies[back] = b.reshape(y, shapeOf(dot));
    follow(back);
  }

private:
  /// The rows without an expert come first.
  void sortRows(Builder &b, Operation *op) {
    Value experts = routeOf(op);
    int64_t count = shapeOf(isa<RoutedDotOp>(op) ? op->getOperand(1) : op->getResult(0))[0];
    rows = countOf(experts);
    // Where every product of the route can see it.
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfterValue(experts);
    Expr numbers = b.reshape(experts, rows);
    hasExpert = b.logicalAnd(numbers >= 0.0, numbers < static_cast<double>(count));
    Expr keys = b.convert(b.select(hasExpert, numbers, -1.0), b.getI32Type());
    order = b.sort(keys, 0, rows, /*descending=*/false);
    places = b.sort(b.convert(order, b.getI32Type()), 0, rows, /*descending=*/false);
    keys = b.broadcast(keys, {count, rows}, 1);
    starts = b.sum(b.convert(keys < b.make<IotaOp>(keys.getType(), 0), b.getI32Type()), 1);
  }

  /// Notes what is computed from a product's result, row by row.
  void follow(Value value) {
    for (OpOperand &use : value.getUses())
      if (Operation *user = use.getOwner(); !isRouted(user) && !followers.contains(user))
        if (std::optional<SmallVector<OpOperand *>> operands = rowOperands(use, rows)) {
          followers[user] = *operands;
          follow(user->getResult(0));
        }
  }

  Value sorted(Builder &b, Value value) {
    if (Value known = copies.lookup(value);
        known && known.getParentRegion()->isAncestor(b.getInsertionBlock()->getParent()) &&
        comesBefore(known, b))
      return known;
    Operation *op = value.getDefiningOp();
    if (splatOf(value))
      return value;
    if (!followers.contains(op)) {
      Value table = b.reshape(value, {rows, countOf(value) / rows});
      return copies[value] = b.reshape(b.take(table, order, 0), shapeOf(value));
    }
    Builder there(op);
    SmallVector<Value> operands(op->getOperands());
    for (OpOperand *use : followers.lookup(op))
      operands[use->getOperandNumber()] = sorted(there, use->get());
    return copies[value] = there.remake(op, operands, value.getType())->getResult(0);
  }

  static bool comesBefore(Value value, Builder &b) {
    Operation *place = value.getParentBlock()->findAncestorOpInBlock(*b.getInsertionPoint());
    return !value.getDefiningOp() || value.getDefiningOp()->isBeforeInBlock(place);
  }

  int64_t rows = 0;
  /// The row at each sorted place, the place of each row, and where each expert's rows start.
  Value order, places, starts, hasExpert;
  DenseMap<Operation *, SmallVector<OpOperand *>> followers;
  DenseMap<Value, Value> copies;
};

struct GroupRows : impl::GroupRowsBase<GroupRows> {
  void runOnOperation() override {
    DenseMap<std::pair<Value, int64_t>, Route> routes;
    for (Operation *op : llvm::filter_to_vector(collect<Operation *>(getOperation()), isRouted)) {
      Value matrices = isa<RoutedDotOp>(op) ? op->getOperand(1) : op->getResult(0);
      if (countOf(op->getOperand(0)) == 0)
        op->getResult(0).replaceAllUsesWith(Builder(op).fullLike(op->getResult(0), 0));
      else
        routes[{routeOf(op), shapeOf(matrices)[0]}].group(op);
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace acc
