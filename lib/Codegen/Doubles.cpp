// Upstream's polynomials are for f32 alone. Most of these are Taylor series on a short interval.

#include "Real.h"

#include <numbers>

namespace acc::codegen::doubles {

namespace {

using namespace std::numbers;

/// log(2) as a part whose small multiples are exact, and the rest.
constexpr double ln2High = 0x1.62e42feep-1;
constexpr double ln2Low = 0x1.a39ef35793c76p-33;
constexpr int mantissaBits = 52;
/// Beside this, the last bits of a double are a whole number.
constexpr double wholeNumbers = 0x1p52;

Real series(Real x, int terms, function_ref<double(int)> coefficient) {
  Real sum = x.like(coefficient(terms - 1));
  for (int power = terms - 2; power >= 0; --power)
    sum = sum.timesPlus(x, coefficient(power));
  return sum;
}

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

Value bitsOf(Real x) {
  ImplicitLocOpBuilder &b = x.builder();
  return arith::BitcastOp::create(b, typeLike(x, b.getI64Type()), x);
}

Real fromBits(Value bits, Real like) {
  return like.like(
      arith::BitcastOp::create(like.builder(), Value(like).getType(), bits).getResult());
}

/// For a whole exponent of a normal number.
Real powerOfTwo(Real exponent) {
  Value biased = bitsOf(exponent + (wholeNumbers + 1023));
  return fromBits(withInteger<arith::ShLIOp>(exponent.builder(), biased, mantissaBits), exponent);
}

Real clamp(Real x, double least, double most) {
  return x.unless(x < least, least).unless(x > most, most);
}

/// exp(x) is 2^exponent * (1 + excess).
struct Exponential {
  Real exponent, excess;

  explicit Exponential(Real x) : exponent((x * log2e).rounded()), excess(x) {
    Real rest = exponent.timesPlus(-ln2Low, exponent.timesPlus(-ln2High, x));
    excess = rest * series(rest, 14, [](int power) { return 1 / factorial(power + 1); });
  }
};

/// The bits of 2 / pi after the point, 53 at a time.
constexpr std::array<uint64_t, 22> twoOverPi{
    0x145f306dc9c882, 0x14a7f09d5f47d4, 0x1a6ee06db14acc, 0x13c439041fe516, 0x757bd778ac36e,
    0x91b8e909374b8,  0x324977504e8c,   0x121cfe1deb1cb1, 0x534e7dd1046be,  0x14baed1213a671,
    0x18135a2fbf209c, 0x191d639835339f, 0x93908bf177bf2,  0xa0ec7fe25fff7,  0x102cc07f79788c,
    0xb5a0a6d1f6d36,  0xfd9e4f96136e9,  0x1d18fd9a797fa8, 0x16ba93dd63f5f2, 0x1f17b3d0739f78,
    0x14a525d4d7f6bf, 0xc47e357421580};

/// (1 + 2x) exp(x^2) erfc(x), in powers of (x - 3.75) / (x + 3.75): a Chebyshev fit up to x = 30.
constexpr std::array scaledTail{
    1.2375126308378275,      -0.140240598585547,      0.00358541548546268,
    0.08227673849014899,     -0.10880393014164615,    0.09230432116029563,
    -0.05869339859199448,    0.028362277419360142,    -0.009746579530210003,
    0.0017556258587177365,   0.0002937134739788462,   -0.0002901541729557643,
    5.164991905904898e-05,   2.2384817268977202e-05,  -1.144637584166444e-05,
    -9.755947010966708e-07,  1.7554196514698013e-06,  -5.2878886607894764e-08,
    -2.6234605811699485e-07, 1.7691526051248625e-08,  4.0142388637276283e-08,
    2.2768147564637812e-10,  -4.7579011907851015e-09, -8.981918647880283e-10};

/// For x >= 0.
Real tail(Real x) {
  x = clamp(x, 0, 30);
  Real fit = series((x - 3.75) / (x + 3.75), scaledTail.size(),
                    [](int power) { return scaledTail[power]; });
  Real square = x * x;
  Real roundingOfSquare = x.timesPlus(x, -square);
  return fit / x.timesPlus(2.0, 1.0) * (x.like(1.0) - roundingOfSquare) * exp(-square);
}

} // namespace

Real exp(Real x) {
  auto [exponent, excess] = Exponential(clamp(x, -750, 710));
  // In two steps, since the result may be subnormal or infinite.
  Real half = (exponent * 0.5).truncated();
  return (excess + 1.0) * powerOfTwo(half) * powerOfTwo(exponent - half);
}

Real expm1(Real x) {
  auto [exponent, excess] = Exponential(clamp(x, -50, 50));
  Real scale = powerOfTwo(exponent);
  return scale.timesPlus(excess, scale - 1.0).unless(x > 50.0, exp(x));
}

Real log(Real x) {
  ImplicitLocOpBuilder &b = x.builder();
  Value isSubnormal = x < 0x1p-1022;
  Real normal = x.unless(isSubnormal, x * 0x1p54);
  Value biased = withInteger<arith::ShRUIOp>(b, bitsOf(normal), mantissaBits);
  Real exponent =
      fromBits(withInteger<arith::OrIOp>(b, biased, std::bit_cast<int64_t>(wholeNumbers)), x) -
      (wholeNumbers + 1023);
  Value fraction = withInteger<arith::AndIOp>(b, bitsOf(normal), (int64_t{1} << mantissaBits) - 1);
  Real mantissa = fromBits(withInteger<arith::OrIOp>(b, fraction, std::bit_cast<int64_t>(1.0)), x);
  Value isLarge = mantissa > sqrt2;
  mantissa = mantissa.unless(isLarge, mantissa * 0.5);
  exponent = exponent.unless(isLarge, exponent + 1.0);
  exponent = exponent.unless(isSubnormal, exponent - 54.0);

  Real ratio = (mantissa - 1.0) / (mantissa + 1.0);
  Real atanh = ratio * series(ratio * ratio, 11, [](int power) { return 1.0 / (2 * power + 1); });
  Real result = exponent.timesPlus(ln2High, exponent.timesPlus(ln2Low, atanh * 2.0));
  return x.unless(x < HUGE_VAL, result)
      .unless(x.equals(0.0), -HUGE_VAL)
      .unless(x < 0.0, std::nan(""));
}

Real log1p(Real x) {
  Real sum = x + 1.0;
  // The quotient makes up for the rounding of the sum.
  return (log(sum) * (x / (sum - 1.0))).unless(sum.equals(1.0), x).unless(x.equals(HUGE_VAL), x);
}

Real tanh(Real x) {
  Real rise = expm1(clamp(x.abs(), 0, 20) * 2.0);
  return (rise / (rise + 2.0)).withSignOf(x);
}

Real atan(Real x) {
  Value isSteep = x.abs() > 1.0;
  Real slope = x.abs().unless(isSteep, x.like(1.0) / x.abs());
  for (int halvings = 0; halvings < 2; ++halvings)
    slope = slope / (slope.timesPlus(slope, 1.0).apply<math::SqrtOp>() + 1.0);
  Real angle =
      slope * series(-(slope * slope), 12, [](int power) { return 4.0 / (2 * power + 1); });
  return angle.unless(isSteep, x.like(pi / 2) - angle).withSignOf(x);
}

Real erf(Real x) {
  Real nearZero = x * series(-(x * x), 13, [](int power) {
                    return 2 * inv_sqrtpi / factorial(power) / (2 * power + 1);
                  });
  return (x.like(1.0) - tail(x.abs())).withSignOf(x).unless(x.abs() < 0.5, nearZero);
}

Real erfc(Real x) {
  Real upper = tail(x.abs());
  return upper.unless(x < 0.0, x.like(2.0) - upper);
}

// Payne and Hanek's reduction: each part of 2 / pi times x is exactly two doubles, whose whole
// turns are dropped.
Real sin(Real x, int quarterTurns, int largestExponent) {
  Real quadrant = x.like(static_cast<double>(quarterTurns));
  Real fraction = x.like(0.0);
  auto withoutTurns = [](Real quarters) {
    return (quarters * 0.25).rounded().timesPlus(-4.0, quarters);
  };
  auto add = [&](Real quarters) {
    Real whole = quarters.rounded();
    fraction = fraction + (quarters - whole);
    Real carry = fraction.rounded();
    fraction = fraction - carry;
    quadrant = quadrant + withoutTurns(whole) + carry;
  };
  int parts = std::min<int>(twoOverPi.size(), largestExponent / 53 + 3);
  for (int part = 0; part < parts; ++part) {
    // The last parts would underflow by themselves.
    int shift = part < 10 ? 0 : 200;
    double factor = std::ldexp(static_cast<double>(twoOverPi[part]), shift - 53 * (part + 1));
    Real scaled = x * std::ldexp(1.0, -shift);
    // With an addend, so that it is not fused into a later sum.
    Real high = scaled.timesPlus(factor, 0.0);
    add(high);
    add(scaled.timesPlus(factor, -high));
  }

  Real angle = fraction * (pi / 2);
  Real square = -(angle * angle);
  Real sine = angle * series(square, 9, [](int power) { return 1 / factorial(2 * power + 1); });
  Real cosine = series(square, 10, [](int power) { return 1 / factorial(2 * power); });
  quadrant = withoutTurns(quadrant);
  return sine.unless(quadrant.abs().equals(2.0), -sine)
      .unless(quadrant.abs().equals(1.0), cosine * quadrant);
}

} // namespace acc::codegen::doubles
