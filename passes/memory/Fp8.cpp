#include "Fp8.h"

namespace acc {

/// The largest power of two that is at most `x`.
static Expr withoutMantissa(Expr x) {
  constexpr double exponentBits = 0x7f800000;
  Builder &b = x.builder();
  Expr bits = b.make<arith::BitcastOp>(RankedTensorType::get({}, b.getI32Type()), x);
  return b.make<arith::BitcastOp>(x.getType(), b.logicalAnd(bits, b.fullLike(bits, exponentBits)));
}

Value roundToFp8(Builder &b, Value x, FloatType format) {
  double largest = APFloat::getLargest(format.getFloatSemantics()).convertToDouble();

  // The scale keeps every element below `largest`, and its own inverse finite.
  constexpr double leastScale = 0x1p-100;
  Expr wide = b.convert(x, b.getF32Type());
  // By rows first, which the kernel that makes them can do on its way.
  Expr magnitude = b.reduce(Reduction::Max, b.abs(wide), rankOf(x) - 1);
  magnitude = b.reduce(Reduction::Max, magnitude, dimRange(0, rankOf(magnitude)));
  Expr scale = withoutMantissa(b.maximum(magnitude * (2 / largest), leastScale));
  Expr narrow = b.convert(wide * (1.0 / scale), format);
  return DequantizeOp::create(b, x.getType(), narrow, scale);
}

} // namespace acc
