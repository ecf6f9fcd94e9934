#include "Logits.h"

namespace acc {

/// Whether the op takes a tensor to one of about its size, element by element.
static bool passesOn(Operation *op, Value operand) {
  return op && (isElementwise(op) || op->hasTrait<Movement>()) && !isFree(op->getResult(0)) &&
         !isFree(operand) && 2 * countOf(operand) >= countOf(op->getResult(0)) &&
         2 * countOf(op->getResult(0)) >= countOf(operand);
}

static DotOp productBehind(Value value) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (auto product = dyn_cast_or_null<DotOp>(op))
      return product;
    for (Value operand : op ? op->getOperands() : ValueRange())
      if (passesOn(op, operand))
        sources.insert(operand);
  }
  return nullptr;
}

std::vector<Logits> findLogits(func::FuncOp function) {
  std::vector<Logits> found;
  for (ReduceOp largest : collectOutsideScans<ReduceOp>(function)) {
    Value scores = largest.getInput();
    if (largest.getKind() != Reduction::Max || rankOf(largest) == 0 ||
        scores.getDefiningOp<math::AbsFOp>() ||
        largest.getDims() != ArrayRef<int64_t>(rankOf(largest)))
      continue;
    DotOp product = productBehind(scores);
    if (!product || countOf(product) == 0 || rankOf(product) < 2 ||
        llvm::any_of(found, [&](const Logits &known) { return known.product == product; }))
      continue;
    // Attention's scores have a batch of matrices on both sides.
    Einsum formula = product.getEinsum();
    if (llvm::any_of(formula.result, [&](char letter) {
          return llvm::is_contained(formula.lhs, letter) && llvm::is_contained(formula.rhs, letter);
        }))
      continue;
    Logits logits{product, shapeOf(product).back(), product.flops() / 2 / countOf(product)};
    if (logits.classes != shapeOf(scores).back() || logits.classes <= logits.features)
      continue;
    logits.tensors.insert(product);
    for (size_t next = 0; next < logits.tensors.size(); ++next)
      for (Operation *user : logits.tensors[next].getUsers())
        if (passesOn(user, logits.tensors[next]))
          logits.tensors.insert(user->getResult(0));
    found.push_back(std::move(logits));
  }
  return found;
}

} // namespace acc
