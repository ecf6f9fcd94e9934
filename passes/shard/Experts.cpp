// All devices get all tokens, and each computes the rows of its own experts. A token crosses once
// in each direction, however many experts it has, and no routing can overflow a buffer.

#include "../Rows.h"
#include "Sharding.h"

namespace acc {

namespace {

class ExpertLayouts {
public:
  ExpertLayouts(StringAttr axis, int64_t devices)
      : axis(axis), devices(devices), whole(WholeAttr::get(axis.getContext(), axis)),
        routed(RoutedAttr::get(axis.getContext(), axis)),
        pending(PendingAttr::get(axis.getContext(), axis, Reduction::Sum)) {}

  void visit(Operation *op) {
    if (isRouted(op))
      return visitProduct(op);
    auto *use =
        llvm::find_if(op->getOpOperands(), [&](OpOperand &x) { return routes.contains(x.get()); });
    if (use == op->getOpOperands().end() || op->getNumResults() != 1 || isFree(op->getResult(0)))
      return;
    Value route = routes.lookup(use->get());
    if (rowOperands(*use, countOf(route))) {
      for (OpOperand &operand : op->getOpOperands())
        take(operand, route);
      produce(op, route);
    } else if (isa<ReduceOp, ScatterOp>(op) && isFloat(op->getResult(0))) {
      sumOwnRows(op);
    }
  }

  Layouts layouts;

private:
  void visitProduct(Operation *op) {
    Value route = routeOf(op);
    for (OpOperand &operand : routedOperands(op))
      take(operand, route);
    // Equal routes must stay one value.
    for (OpOperand *use = &op->getOpOperand(2); use;) {
      layouts.wanted[use] = whole;
      if (use->get() != route)
        layouts.produced[use->get()] = whole;
      use = use->get() == route ? nullptr : &use->get().getDefiningOp()->getOpOperand(0);
    }
    auto byExpert = [&](Value matrices) {
      return SplitAttr::get(axis.getContext(), axis, 0, ceilDiv(shapeOf(matrices)[0], devices));
    };
    if (isa<RoutedOuterOp>(op)) {
      layouts.produced[op->getResult(0)] = byExpert(op->getResult(0));
    } else {
      layouts.wanted[&op->getOpOperand(1)] = byExpert(op->getOperand(1));
      produce(op, route);
    }
  }

  /// The devices' sums are added only afterwards, when there is less to add.
  void sumOwnRows(Operation *op) {
    SmallVector<unsigned> linear = factorsOf(op)->linear;
    if (linear.empty())
      return;
    for (OpOperand &operand : op->getOpOperands())
      layouts.wanted[&operand] =
          llvm::is_contained(linear, operand.getOperandNumber()) ? pending : whole;
    layouts.produced[op->getResult(0)] = pending;
  }

  void produce(Operation *op, Value route) {
    layouts.produced[op->getResult(0)] = routed;
    routes[op->getResult(0)] = route;
  }

  void take(OpOperand &operand, Value route) {
    bool isOwn = routes.lookup(operand.get()) == route;
    layouts.wanted[&operand] = isOwn ? routed : whole;
    if (!isOwn && isRepetition(operand.get()))
      gatherBeforeRepeating(operand.get());
  }

  /// Whether it is made of broadcasts alone, as a token's copies for its experts are.
  static bool isRepetition(Value value, int depth = 0) {
    constexpr int deepest = 8;
    Operation *op = value.getDefiningOp();
    return isFree(value) ||
           (op && depth < deepest && (isElementwise(op) || isa<ReshapeOp, TransposeOp>(op)) &&
            llvm::all_of(op->getOperands(), [&](Value x) { return isRepetition(x, depth + 1); }));
  }

  void gatherBeforeRepeating(Value value) {
    if (isFree(value) || !layouts.produced.try_emplace(value, whole).second)
      return;
    for (OpOperand &operand : value.getDefiningOp()->getOpOperands()) {
      layouts.wanted[&operand] = whole;
      gatherBeforeRepeating(operand.get());
    }
  }

  StringAttr axis;
  int64_t devices;
  Attribute whole, routed, pending;
  /// For each value that is `routed`.
  DenseMap<Value, Value> routes;
};

} // namespace

Layouts layOutExperts(ArrayRef<Operation *> ops, StringAttr axis, int64_t devices) {
  ExpertLayouts experts(axis, devices);
  for (Operation *op : ops)
    experts.visit(op);
  return std::move(experts.layouts);
}

} // namespace acc
