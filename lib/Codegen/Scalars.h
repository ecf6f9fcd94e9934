// Arithmetic inside a kernel.
//
// A value is a vector, or a scalar where all lanes agree. Narrow floats are held as the f32 of the
// same value, and booleans as i1.
#pragma once

#include "acc/IR/Step.h"

namespace acc::codegen {

inline bool isVector(Value value) { return isa<VectorType>(value.getType()); }

/// `element`, or a vector of it, as `like` is.
Type typeLike(Value like, Type element);
Value integerLike(ImplicitLocOpBuilder &b, Value like, int64_t value);
Value floatLike(ImplicitLocOpBuilder &b, Value like, double value);
Value toVector(ImplicitLocOpBuilder &b, Value value, int64_t lanes);
/// Turns all into vectors if any is one.
SmallVector<Value> alike(ImplicitLocOpBuilder &b, ValueRange values);

template <typename Op, typename... Values>
Value apply(ImplicitLocOpBuilder &b, Values... values) {
  SmallVector<Value> operands = alike(b, {values...});
  return b.createOrFold<Op>(operands.back().getType(), operands);
}

template <typename Op>
Value withInteger(ImplicitLocOpBuilder &b, Value x, int64_t y) {
  return Op::create(b, x, integerLike(b, x, y));
}

Value resizeInteger(ImplicitLocOpBuilder &b, Value value, Type element);
Value combine(ImplicitLocOpBuilder &b, Reduction kind, Value x, Value y);
Value combineLanes(ImplicitLocOpBuilder &b, Reduction kind, Value value);
Value identityOf(ImplicitLocOpBuilder &b, Reduction kind, Type element);

/// From f32 to the bits of an fp8, as i8, and back. What is too large becomes infinity or NaN.
Value roundToFp8(ImplicitLocOpBuilder &b, Value value, Type element);
Value widenFp8(ImplicitLocOpBuilder &b, Value stored, Type element);

/// The op's result by the hardware's quick instructions, or null if they do not help it.
Value approximate(ImplicitLocOpBuilder &b, Operation *op, ArrayRef<Value> operands);

/// The result of an op that upstream's polynomials lack, or get wrong for some operands. Else null.
Value computeFunction(ImplicitLocOpBuilder &b, Operation *op, ArrayRef<Value> operands);

/// What a kernel may leave to the hardware.
struct Arithmetic {
  bool hasBF16Conversion = false;
  /// Use its quick exponential and quotient, good to about 1e-6: enough beside narrow floats.
  bool approximates = false;
};

class Scalars {
public:
  Scalars(ImplicitLocOpBuilder &b, Arithmetic arithmetic) : b(b), arithmetic(arithmetic) {}

  /// What memory holds for an element type.
  Type storageType(Type element) const;
  Value fromStorage(Value stored, Type element);
  Value toStorage(Value value, Type element);

  Value splat(SplatElementsAttr elements);
  /// An elementwise op of the tensor program.
  Value compute(Operation *op, ValueRange operands);

private:
  Value computeWide(Operation *op, ArrayRef<Value> operands, Type result);

  ImplicitLocOpBuilder &b;
  Arithmetic arithmetic;
  /// The bits that a widened value came from, so that storing it does not round again.
  DenseMap<Value, Value> narrowBits;
};

} // namespace acc::codegen
