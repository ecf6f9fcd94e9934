#include "Scalars.h"

#include "acc/Program/Random.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace acc::codegen {

namespace {

using Emit = ImplicitLocOpBuilder;

bool isNarrow(Type element) { return isa<FloatType>(element) && byteSize(element) < 4; }

/// program::uniform.
Value uniform(Emit &b, Value key, Value counter) {
  auto foldDown = [&](Value bits, int64_t shift) -> Value {
    return arith::XOrIOp::create(b, bits, withInteger<arith::ShRUIOp>(b, bits, shift));
  };
  auto mix = [&](Value bits) {
    bits =
        withInteger<arith::MulIOp>(b, foldDown(bits, 16), static_cast<int32_t>(program::mixFirst));
    bits =
        withInteger<arith::MulIOp>(b, foldDown(bits, 15), static_cast<int32_t>(program::mixSecond));
    return foldDown(bits, 16);
  };
  Value low = resizeInteger(b, key, b.getI32Type());
  Value high = resizeInteger(b, withInteger<arith::ShRUIOp>(b, key, 32), b.getI32Type());
  Value bits = mix(apply<arith::AddIOp>(b, mix(apply<arith::XOrIOp>(b, counter, low)), high));
  Value whole = arith::SIToFPOp::create(b, typeLike(bits, b.getF32Type()),
                                        withInteger<arith::ShRUIOp>(b, bits, 8));
  return arith::MulFOp::create(b, whole, floatLike(b, whole, 0x1p-24));
}

/// Padding may hold any divisor, and x86 traps on zero and on the lowest integer over -1.
Value divideIntegers(Emit &b, bool remainder, Value x, Value y) {
  auto equals = [&](int64_t value) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, y, integerLike(b, y, value));
  };
  Value safe = arith::SelectOp::create(b, arith::OrIOp::create(b, equals(0), equals(-1)),
                                       integerLike(b, y, 1), y);
  if (remainder)
    return arith::RemSIOp::create(b, x, safe);
  return arith::SelectOp::create(b, equals(-1), arith::SubIOp::create(b, integerLike(b, x, 0), x),
                                 arith::DivSIOp::create(b, x, safe));
}

arith::AtomicRMWKind arithKind(Reduction kind, Type element) {
  using K = arith::AtomicRMWKind;
  static constexpr std::array onFloats{K::addf, K::maximumf, K::minimumf, K::mulf};
  static constexpr std::array onIntegers{K::addi, K::maxs, K::mins, K::muli};
  return (isa<FloatType>(element) ? onFloats : onIntegers)[static_cast<size_t>(kind)];
}

} // namespace

Type typeLike(Value like, Type element) {
  return isVector(like) ? cast<VectorType>(like.getType()).clone(element) : element;
}

Value integerLike(Emit &b, Value like, int64_t value) {
  return alike(b, {arith::ConstantIntOp::create(b, elementTypeOf(like), value), like})[0];
}

Value floatLike(Emit &b, Value like, double value) {
  return alike(b,
               {arith::ConstantOp::create(b, b.getFloatAttr(elementTypeOf(like), value)), like})[0];
}

Value toVector(Emit &b, Value value, int64_t lanes) {
  if (isVector(value) || lanes == 1)
    return value;
  return b.createOrFold<vector::BroadcastOp>(VectorType::get(lanes, value.getType()), value);
}

SmallVector<Value> alike(Emit &b, ValueRange values) {
  auto vector = llvm::find_if(values, isVector);
  int64_t lanes =
      vector == values.end() ? 1 : cast<VectorType>((*vector).getType()).getNumElements();
  return llvm::map_to_vector(values, [&](Value value) { return toVector(b, value, lanes); });
}

Value resizeInteger(Emit &b, Value value, Type element) {
  if (elementTypeOf(value) == element)
    return value;
  if (elementTypeOf(value).getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return arith::ExtSIOp::create(b, typeLike(value, element), value);
  return arith::TruncIOp::create(b, typeLike(value, element), value);
}

Value combine(Emit &b, Reduction kind, Value x, Value y) {
  SmallVector<Value> operands = alike(b, {x, y});
  return arith::getReductionOp(arithKind(kind, elementTypeOf(x)), b, b.getLoc(), operands[0],
                               operands[1]);
}

Value combineLanes(Emit &b, Reduction kind, Value value) {
  if (!isVector(value))
    return value;
  // A tree of fixed shape, so that the sum is the same on every run.
  for (int64_t half = cast<VectorType>(value.getType()).getNumElements() / 2; half > 0; half /= 2)
    value = combine(b, kind, vector::ShuffleOp::create(b, value, value, dimRange(0, half)),
                    vector::ShuffleOp::create(b, value, value, dimRange(half, 2 * half)));
  return vector::ExtractOp::create(b, value, 0);
}

Value identityOf(Emit &b, Reduction kind, Type element) {
  return arith::getIdentityValue(arithKind(kind, element), element, b, b.getLoc());
}

Type Scalars::storageType(Type element) const {
  if (element.isBF16())
    return b.getI16Type();
  return byteSize(element) == 1 ? b.getI8Type() : element;
}

Value Scalars::fromStorage(Value stored, Type element) {
  if (element.isInteger(1))
    return arith::TruncIOp::create(b, typeLike(stored, element), stored);
  if (!isNarrow(element))
    return stored;
  Type wide = typeLike(stored, b.getF32Type());
  Value value;
  if (byteSize(element) == 1) {
    value = widenFp8(b, stored, element);
  } else if (element.isF16()) {
    value = arith::ExtFOp::create(b, wide, stored);
  } else {
    Value bits = arith::ExtUIOp::create(b, typeLike(stored, b.getI32Type()), stored);
    value = arith::BitcastOp::create(b, wide, withInteger<arith::ShLIOp>(b, bits, 16));
  }
  narrowBits[value] = stored;
  return value;
}

Value Scalars::toStorage(Value value, Type element) {
  Type type = typeLike(value, storageType(element));
  if (element.isInteger(1))
    return arith::ExtUIOp::create(b, type, value);
  if (!isNarrow(element))
    return value;
  if (Value known = narrowBits.lookup(value); known && known.getType() == type)
    return known;
  if (byteSize(element) == 1)
    return roundToFp8(b, value, element);
  if (element.isF16() || arithmetic.hasBF16Conversion)
    return b.createOrFold<arith::BitcastOp>(
        type, arith::TruncFOp::create(b, typeLike(value, element), value));
  // Round to nearest, ties to even. The carry would turn some NaNs into infinities.
  Value bits = arith::BitcastOp::create(b, typeLike(value, b.getI32Type()), value);
  Value odd = withInteger<arith::AndIOp>(b, withInteger<arith::ShRUIOp>(b, bits, 16), 1);
  Value rounded = withInteger<arith::AddIOp>(b, arith::AddIOp::create(b, bits, odd), 0x7fff);
  Value isNan = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
  rounded = arith::SelectOp::create(b, isNan, integerLike(b, bits, 0x7fc00000), rounded);
  return arith::TruncIOp::create(b, type, withInteger<arith::ShRUIOp>(b, rounded, 16));
}

Value Scalars::splat(SplatElementsAttr elements) {
  auto value = elements.getSplatValue<TypedAttr>();
  if (isNarrow(value.getType()))
    value = b.getF32FloatAttr(static_cast<float>(cast<FloatAttr>(value).getValueAsDouble()));
  return arith::ConstantOp::create(b, value);
}

Value Scalars::compute(Operation *op, ValueRange operands) {
  if (isa<RandomOp>(op))
    return uniform(b, operands[0], operands[1]);
  Type element = elementTypeOf(op->getResult(0));
  if (!isNarrow(element))
    return computeWide(op, alike(b, operands), element);
  Value wide = computeWide(op, alike(b, operands), b.getF32Type());
  return fromStorage(toStorage(wide, element), element);
}

Value Scalars::computeWide(Operation *op, ArrayRef<Value> operands, Type result) {
  if (isa<arith::ExtFOp, arith::TruncFOp>(op) && elementTypeOf(operands[0]) == result)
    return operands[0];
  bool approximates = arithmetic.approximates && result.isF32();
  if (Value quick = approximates ? approximate(b, op, operands) : Value())
    return quick;
  if (Value exact = computeFunction(b, op, operands))
    return exact;
  if (isa<arith::DivSIOp, arith::RemSIOp>(op))
    return divideIntegers(b, isa<arith::RemSIOp>(op), operands[0], operands[1]);
  if (isa<arith::DivUIOp>(op))
    return arith::DivUIOp::create(b, operands[0], withInteger<arith::MaxUIOp>(b, operands[1], 1));
  Operation *copy = b.insert(op->clone());
  copy->setOperands(operands);
  copy->getResult(0).setType(typeLike(operands[0], result));
  return copy->getResult(0);
}

} // namespace acc::codegen
