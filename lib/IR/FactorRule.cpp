#include "acc/IR/FactorRule.h"

#include "acc/IR/Step.h"

namespace acc {

FactorRule::FactorRule(Operation *op) {
  for (Value operand : op->getOperands())
    operands.emplace_back(rankOf(operand), none);
  for (Value result : op->getResults())
    results.emplace_back(rankOf(result), none);
}

int64_t FactorRule::add(int64_t size, std::optional<Reduction> reduction) {
  factors.push_back({size, reduction});
  return static_cast<int64_t>(factors.size()) - 1;
}

FactorRule FactorRule::aligned(Operation *op, ArrayRef<int64_t> excluded) {
  FactorRule rule(op);
  Value result = op->getResult(0);
  for (int64_t dim : otherDims(excluded, rankOf(result))) {
    int64_t factor = rule.add(shapeOf(result)[dim]);
    for (Dims &dims : llvm::concat<Dims>(rule.operands, rule.results))
      if (dim < static_cast<int64_t>(dims.size()))
        dims[dim] = factor;
  }
  return rule;
}

std::optional<FactorRule> factorsOf(Operation *op) {
  if (auto factorable = dyn_cast<Factorable>(op))
    return factorable.factors();
  if (!isElementwise(op))
    return std::nullopt;
  FactorRule rule = FactorRule::aligned(op);
  if (isa<arith::AddFOp, arith::SubFOp>(op))
    rule.linear = {0, 1};
  else if (isa<arith::NegFOp, arith::ExtFOp>(op) ||
           (isa<arith::MulFOp>(op) && splatOf(op->getOperand(1))))
    rule.linear = {0};
  return rule;
}

std::optional<int64_t> dimOfFactor(ArrayRef<int64_t> dims, int64_t factor) {
  const auto *found = llvm::find(dims, factor);
  if (factor == FactorRule::none || found == dims.end())
    return std::nullopt;
  return found - dims.begin();
}

} // namespace acc
