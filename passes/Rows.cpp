#include "Rows.h"

namespace acc {

std::optional<int64_t> rowRank(Value value, int64_t rows) {
  for (int64_t rank = 0; rank <= rankOf(value); ++rank)
    if (product(shapeOf(value).take_front(rank)) == rows)
      return rank;
  return std::nullopt;
}

std::optional<SmallVector<OpOperand *>> rowOperands(OpOperand &operand, int64_t rows) {
  Operation *op = operand.getOwner();
  std::optional<FactorRule> rule = factorsOf(op);
  if (!rule || op->getNumResults() != 1 || op->getNumRegions() > 0 || !isPure(op) ||
      isa<ToStageOp, ShardOp>(op) || !rowRank(operand.get(), rows) ||
      !rowRank(op->getResult(0), rows))
    return std::nullopt;
  if (isa<ReshapeOp>(op))
    return {{&operand}};

  auto rowFactors = [&](Value value, ArrayRef<int64_t> factors) {
    Dims found;
    for (int64_t dim : dimRange(0, rowRank(value, rows).value_or(0)))
      if (shapeOf(value)[dim] > 1)
        found.push_back(factors[dim]);
    return found;
  };
  Dims wanted = rowFactors(operand.get(), rule->operands[operand.getOperandNumber()]);
  if (llvm::is_contained(wanted, FactorRule::none) ||
      rowFactors(op->getResult(0), rule->results[0]) != wanted)
    return std::nullopt;
  SmallVector<OpOperand *> found;
  for (auto [other, factors] : llvm::zip(op->getOpOperands(), rule->operands)) {
    if (rowFactors(other.get(), factors) == wanted)
      found.push_back(&other);
    else if (llvm::any_of(factors, [&](int64_t x) { return llvm::is_contained(wanted, x); }))
      return std::nullopt;
  }
  return found;
}

Value routeOf(Operation *routed) {
  Value experts = routed->getOperand(2);
  while (isa_and_nonnull<ReshapeOp, BarrierOp>(experts.getDefiningOp()))
    experts = experts.getDefiningOp()->getOperand(0);
  return experts;
}

} // namespace acc
