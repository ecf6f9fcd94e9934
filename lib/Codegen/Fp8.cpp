// Between f32 and the bits of fp8, in integer arithmetic, which both targets have.

#include "Scalars.h"

#include <bit>
#include <cmath>

namespace acc::codegen {

namespace {

constexpr int64_t wideMantissa = 23, wideBias = 127;
constexpr int64_t signBit = 0x80, nanBits = 0x7f;

struct Format {
  int64_t mantissa, bias;
  /// What follows the largest number: NaN in e4m3, and infinity in e5m2.
  int64_t beyond;

  explicit Format(Type element)
      : mantissa(isa<Float8E5M2Type>(element) ? 2 : 3), bias(mantissa == 2 ? 15 : 7),
        beyond(mantissa == 2 ? 0x7c : nanBits) {}

  int64_t shift() const { return wideMantissa - mantissa; }
  int64_t rebias() const { return (wideBias - bias) << wideMantissa; }
  double leastNormal() const { return std::ldexp(1.0, static_cast<int>(1 - bias)); }
  double least() const { return std::ldexp(leastNormal(), static_cast<int>(-mantissa)); }
};

} // namespace

Value roundToFp8(ImplicitLocOpBuilder &b, Value value, Type element) {
  Format format(element);
  auto bitsOf = [&](Value x) -> Value {
    return arith::BitcastOp::create(b, typeLike(x, b.getI32Type()), x);
  };
  Value size = math::AbsFOp::create(b, value);
  Value bits = bitsOf(size);

  // To nearest, with ties to even.
  Value odd =
      withInteger<arith::AndIOp>(b, withInteger<arith::ShRUIOp>(b, bits, format.shift()), 1);
  int64_t almostHalf = (int64_t{1} << (format.shift() - 1)) - 1;
  Value normal = withInteger<arith::AddIOp>(b, arith::AddIOp::create(b, bits, odd),
                                            almostHalf - format.rebias());
  normal = withInteger<arith::MinUIOp>(b, withInteger<arith::ShRUIOp>(b, normal, format.shift()),
                                       format.beyond);
  // Beside this number, an f32 has exactly the steps of a subnormal.
  auto anchor = static_cast<float>(std::ldexp(format.least(), wideMantissa));
  Value subnormal = withInteger<arith::SubIOp>(
      b, bitsOf(arith::AddFOp::create(b, size, floatLike(b, size, anchor))),
      std::bit_cast<int32_t>(anchor));

  using P = arith::CmpFPredicate;
  Value result = arith::SelectOp::create(
      b, arith::CmpFOp::create(b, P::OLT, size, floatLike(b, size, format.leastNormal())),
      subnormal, normal);
  if (format.beyond != nanBits)
    result = arith::SelectOp::create(b, arith::CmpFOp::create(b, P::UNO, size, size),
                                     integerLike(b, result, nanBits), result);
  Value sign =
      withInteger<arith::AndIOp>(b, withInteger<arith::ShRUIOp>(b, bitsOf(value), 24), signBit);
  return resizeInteger(b, arith::OrIOp::create(b, result, sign), b.getI8Type());
}

Value widenFp8(ImplicitLocOpBuilder &b, Value stored, Type element) {
  Format format(element);
  Type wide = typeLike(stored, b.getF32Type());
  Value all = arith::ExtUIOp::create(b, typeLike(stored, b.getI32Type()), stored);
  Value bits = withInteger<arith::AndIOp>(b, all, signBit - 1);
  auto compare = [&](arith::CmpIPredicate predicate, Value x, int64_t y) {
    return arith::CmpIOp::create(b, predicate, x, integerLike(b, x, y));
  };

  using P = arith::CmpIPredicate;
  Value normal = arith::BitcastOp::create(
      b, wide,
      withInteger<arith::AddIOp>(b, withInteger<arith::ShLIOp>(b, bits, format.shift()),
                                 format.rebias()));
  Value subnormal = arith::MulFOp::create(b, arith::SIToFPOp::create(b, wide, bits),
                                          floatLike(b, normal, format.least()));
  Value size = arith::SelectOp::create(b, compare(P::ult, bits, int64_t{1} << format.mantissa),
                                       subnormal, normal);
  size = arith::SelectOp::create(b, compare(P::uge, bits, format.beyond), floatLike(b, size, NAN),
                                 size);
  if (format.beyond != nanBits)
    size = arith::SelectOp::create(b, compare(P::eq, bits, format.beyond),
                                   floatLike(b, size, HUGE_VAL), size);
  return arith::SelectOp::create(b, compare(P::uge, all, signBit), arith::NegFOp::create(b, size),
                                 size);
}

} // namespace acc::codegen
