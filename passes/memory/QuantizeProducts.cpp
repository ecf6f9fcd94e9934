#include "Fp8.h"
#include "Logits.h"

#include "acc/IR/Precision.h"

namespace acc {

#define GEN_PASS_DEF_QUANTIZEPRODUCTS
#include "acc/Passes/Passes.h.inc"

namespace {

/// A product with a shorter side, such as an adapter's, gains nothing from the tensor cores.
constexpr int64_t shortestSide = 32;

bool isLargeMatrixProduct(DotOp op) {
  Einsum formula = op.getEinsum();
  int64_t k = 1;
  for (auto [letter, size] : llvm::zip(formula.lhs, shapeOf(op.getLhs()))) {
    if (!llvm::is_contained(formula.rhs, letter))
      continue;
    if (llvm::is_contained(formula.result, letter))
      return false;
    k *= size;
  }
  return elementTypeOf(op.getLhs()).isBF16() && k >= shortestSide &&
         std::min(countOf(op.getLhs()), countOf(op.getRhs())) >= k * shortestSide;
}

class Quantizer {
public:
  explicit Quantizer(func::FuncOp function)
      : e4m3(Float8E4M3FNType::get(function.getContext())),
        e5m2(Float8E5M2Type::get(function.getContext())) {
    for (const Logits &logits : findLogits(function))
      spared.insert_range(logits.tensors);
    fromData.insert_range(function.getArguments());
    function.walk([&](Operation *op) {
      if (llvm::any_of(op->getOperands(), [&](Value x) { return fromData.contains(x); }))
        fromData.insert_range(op->getResults());
      if (isa<SeedOp>(op) ||
          llvm::any_of(op->getOperands(), [&](Value x) { return gradients.contains(x); }))
        gradients.insert_range(op->getResults());
    });
  }

  /// Returns whether it did.
  bool quantize(DotOp op) {
    if (!isLargeMatrixProduct(op) || spared.contains(op) || spared.contains(op.getLhs()) ||
        spared.contains(op.getRhs()))
      return false;
    // cuBLASLt takes only one operand in e5m2.
    bool mayBeWide = true;
    for (OpOperand &use : op->getOpOperands()) {
      bool isWide = gradients.contains(use.get()) && std::exchange(mayBeWide, false);
      use.set(rounded(use.get(), isWide ? e5m2 : e4m3, op));
    }
    return true;
  }

private:
  /// A weight's copy is made outside the loop of micro-batches.
  Value rounded(Value x, FloatType type, Operation *user) {
    if (Value known = copies.lookup({x, type}))
      return known;
    Builder b(x.getParentBlock()->findAncestorOpInBlock(*user));
    b.setLoc(user->getLoc());
    return copies[{x, type}] =
               fromData.contains(x) ? QuantizeOp::create(b, x, type) : roundToFp8(b, x, type);
  }

  FloatType e4m3, e5m2;
  DenseSet<Value> spared, gradients, fromData;
  DenseMap<std::pair<Value, Type>, Value> copies;
};

struct QuantizeProducts : impl::QuantizeProductsBase<QuantizeProducts> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    Quantizer quantizer(function);
    int64_t count = llvm::count_if(collectOutsideScans<DotOp>(function),
                                   [&](DotOp op) { return quantizer.quantize(op); });
    for (SeedOp seed : collect<SeedOp>(function)) {
      seed.replaceAllUsesWith(seed.getInput());
      seed.erase();
    }
    getOperation()->setAttr(attr::fp8Products, OpBuilder(function).getI64IntegerAttr(count));
    if (count == 0 && !partial)
      emitRemark(UnknownLoc::get(&getContext()))
          << "no matrix product is large enough for fp8, so all run in bf16";
  }
};

} // namespace
} // namespace acc
