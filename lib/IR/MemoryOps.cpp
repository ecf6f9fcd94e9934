#include "Rules.h"

namespace acc {

constexpr int64_t codesInWord = 8;

FactorRule QuantizeOp::factors() { return FactorRule::aligned(*this); }

FactorRule DequantizeOp::factors() { return FactorRule::aligned(*this); }

LogicalResult DecodeOp::verify() {
  ArrayRef<int64_t> codes = shapeOf(getCodes());
  ArrayRef<int64_t> scales = shapeOf(getScales());
  if (scales[0] != codes[0] || scales[1] == 0 || codes[1] % scales[1] != 0)
    return emitOpError() << "needs a scale for each block of whole words";
  return success(
      succeeded(verifyShape(*this, getLevels(), 16, "levels")) &&
      succeeded(verifyShape(*this, getResult(), {codes[0], codesInWord * codes[1]}, "a result")));
}

FactorRule DecodeOp::factors() {
  FactorRule rule(*this);
  rule.operands[0] = rule.operands[1] =
      rule.results[0] = {rule.add(shapeOf(getScales())[0]), rule.add(shapeOf(getScales())[1])};
  return rule;
}

SmallVector<Value> DecodeOp::decompose(Builder &b) {
  ArrayRef<int64_t> blocks = shapeOf(getScales());
  Shape shape{blocks[0], blocks[1], shapeOf(getCodes())[1] / blocks[1], codesInWord};
  Value words = b.broadcast(b.reshape(getCodes(), ArrayRef(shape).drop_back()), shape, {0, 1, 2});
  Expr shifts = b.logicalXor(b.make<IotaOp>(words.getType(), 3), 1.0) * 4.0;
  Value codes = b.logicalAnd(b.make<arith::ShRUIOp>(words, shifts), b.fullLike(words, 15));
  Expr numbers = b.take(getLevels(), codes, 0) * b.broadcast(getScales(), shape, {0, 1});
  return {b.reshape(numbers, shapeOf(getResult()))};
}

SmallVector<Value> BarrierOp::stablehlo(Builder &b) {
  return {hlo::make(b, "optimization_barrier", getInput(), getType())};
}

} // namespace acc
