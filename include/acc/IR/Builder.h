// Short ways to build tensor ops. Everything folds as it is built.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

/// An argument of an elementwise helper: a tensor, or a number that takes the other's type.
struct Term {
  // NOLINTBEGIN(google-explicit-constructor): the conversions are the point.
  Term(Value value) : value(value) {}
  Term(double number) : number(number) {}
  // NOLINTEND(google-explicit-constructor)

  Value value;
  double number = 0;
};

enum class Comparison : uint8_t { Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual };

/// A longer concat is built as a tree, since a kernel takes a limited number of arguments.
inline constexpr size_t widestConcat = 16;

class Builder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, with its location.
  explicit Builder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Expr operator()(Value value) { return {*this, value}; }

  template <typename Op, typename... Arguments>
  Expr make(Arguments &&...arguments) {
    return {*this, createOrFold<Op>(std::forward<Arguments>(arguments)...)};
  }

  /// A copy of `op` on other operands, with other result types. They differ along its factors.
  Operation *remake(Operation *op, ValueRange operands, TypeRange resultTypes);

  // Sources.
  Expr constant(DenseElementsAttr elements);
  /// Rounded to `element`.
  Expr floats(ArrayRef<int64_t> shape, Type element, ArrayRef<double> values);
  Expr full(ArrayRef<int64_t> shape, Type element, double value);
  Expr fullLike(Value like, double value);
  /// Exact, unlike `full`, beyond 2^53.
  Expr integer(int64_t value);
  /// What a reduction starts from.
  Expr identity(Reduction kind, ArrayRef<int64_t> shape, Type element);
  Expr iota(ArrayRef<int64_t> shape, int64_t dim);
  Expr scalar(StringRef name, Type element);
  Expr extent(Value x, int64_t dim);
  /// The product of the extents.
  Expr count(Value x, ArrayRef<int64_t> dims);

  // Elementwise. Operands broadcast against each other as in NumPy.
  Expr add(Term x, Term y);
  Expr subtract(Term x, Term y);
  Expr multiply(Term x, Term y);
  /// Integers round towards zero.
  Expr divide(Term x, Term y);
  /// Exact, and with the sign of `x`.
  Expr remainder(Term x, Term y);
  Expr maximum(Term x, Term y);
  Expr minimum(Term x, Term y);
  Expr power(Value x, Term y);
  Expr combine(Reduction kind, Value x, Value y);
  Expr compare(Comparison comparison, Term x, Term y);
  Expr select(Value condition, Term x, Term y);
  Expr logicalAnd(Value x, Value y);
  Expr logicalOr(Value x, Value y);
  Expr logicalXor(Value x, Term y);
  Expr logicalNot(Value x) { return logicalXor(x, -1.0); }
  Expr negate(Value x);
  Expr abs(Value x);
  Expr sign(Value x);
  Expr exp(Value x) { return make<math::ExpOp>(x); }
  Expr log(Value x) { return make<math::LogOp>(x); }
  Expr sqrt(Value x) { return make<math::SqrtOp>(x); }
  Expr tanh(Value x) { return make<math::TanhOp>(x); }
  Expr sigmoid(Value x);
  /// log(1 + exp(x)), without overflow.
  Expr softplus(Value x);
  Expr convert(Value x, Type element);
  /// The nearest number that the narrower float holds, in x's own type. The gradient passes whole.
  Expr roundTo(Value x, Type element);
  Expr stopGradient(Value x) { return make<StopGradientOp>(x); }
  /// `value`, whose gradient goes to `proxy` instead.
  Expr withGradientOf(Value value, Value proxy);

  // Movement.
  /// Dimension i becomes dimension `dims[i]` of `shape`, in any order; a size of 1 may grow.
  Expr broadcast(Value x, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
  /// As NumPy does it: the last dimensions line up.
  Expr broadcastTo(Value x, ArrayRef<int64_t> shape);
  /// Undoes the shape change of a reduction of `like` over `dims`.
  Expr spread(Value x, Value like, ArrayRef<int64_t> dims);
  Expr reshape(Value x, ArrayRef<int64_t> shape);
  Expr transpose(Value x, ArrayRef<int64_t> permutation);
  Expr moveDim(Value x, int64_t from, int64_t to);
  Expr slice(Value x, ArrayRef<int64_t> starts, ArrayRef<int64_t> sizes,
             ArrayRef<int64_t> steps = {});
  Expr sliceDim(Value x, int64_t dim, int64_t start, int64_t size, int64_t step = 1);
  Expr concat(ValueRange inputs, int64_t dim);
  /// Joins tensors of one shape along a new dimension.
  Expr stack(ValueRange inputs, int64_t dim);
  /// Moves the elements one place up a dimension, or with `reverse` down.
  Expr shift(Value x, int64_t dim, bool reverse, Term fill = 0.0);
  Expr pad(Value x, ArrayRef<int64_t> low, ArrayRef<int64_t> shape, Term fill = 0.0);
  /// Pads or cuts the end of a dimension.
  Expr resizeDim(Value x, int64_t dim, int64_t size, Term fill = 0.0);
  Expr gather(Value x, ValueRange indices, ArrayRef<int64_t> dims, ArrayRef<int64_t> shape);
  /// As NumPy's `take`: the dimensions of `indices` replace `dim`.
  Expr take(Value x, Value indices, int64_t dim);

  // Padding, which is what lies from `extent` on along a dimension.
  Expr isReal(ArrayRef<int64_t> shape, int64_t dim, Value extent);
  /// As `step.mask`, for any element type.
  Expr mask(Value x, int64_t dim, Value extent, std::optional<double> fill);

  // Reductions.
  Expr reduce(Reduction kind, Value x, ArrayRef<int64_t> dims);
  Expr sum(Value x, ArrayRef<int64_t> dims) { return reduce(Reduction::Sum, x, dims); }
  Expr sumAll(Value x) { return sum(x, dimRange(0, rankOf(x))); }
  /// Divides by the count of real entries, so it is right for a short batch too.
  Expr mean(Value x, ArrayRef<int64_t> dims);
  Expr dot(const Einsum &formula, Value lhs, Value rhs, Type element = {});
  Expr routedDot(Value rows, Value weights, Value experts, bool transposed);

  // Along a dimension.
  Expr cumulate(Reduction kind, Value x, int64_t dim, bool reverse = false);
  /// Where each of a running maximum or minimum of `x` was last seen.
  Expr placesOfExtremes(Value x, Value extremes, int64_t dim, bool reverse = false);
  /// The positions of the first `count` elements in sorted order.
  Expr sort(Value x, int64_t dim, int64_t count, bool descending);
  /// As PyTorch's `gather`.
  Expr takeAlong(Value x, Value positions, int64_t dim);

  /// An i64 that differs by seed, step and stream.
  Expr randomKey(int64_t stream);
  /// Dropout of `x`, deciding each element by its key and counter.
  Expr drop(Value x, Value keys, Value counters, float probability);
  /// Each element's row-major position, as an i32. With `extents`, the padding does not count.
  Expr linearIndex(ArrayRef<int64_t> shape, ValueRange extents = {});

private:
  std::pair<Value, Value> align(Term x, Term y, Type element = {});
  template <typename FloatOp, typename IntegerOp>
  Expr binary(Term x, Term y);
};

/// The operand of `Builder::roundTo`, if that made the value; else the value.
Value beforeRounding(Value value);

/// The shape that NumPy broadcasts both to, if there is one.
std::optional<Shape> broadcastShape(ArrayRef<int64_t> a, ArrayRef<int64_t> b);

inline Expr operator+(Expr x, Term y) { return x.builder().add(x, y); }
inline Expr operator-(Expr x, Term y) { return x.builder().subtract(x, y); }
inline Expr operator*(Expr x, Term y) { return x.builder().multiply(x, y); }
inline Expr operator/(Expr x, Term y) { return x.builder().divide(x, y); }
inline Expr operator+(double x, Expr y) { return y.builder().add(y, x); }
inline Expr operator-(double x, Expr y) { return y.builder().subtract(x, y); }
inline Expr operator*(double x, Expr y) { return y.builder().multiply(y, x); }
inline Expr operator/(double x, Expr y) { return y.builder().divide(x, y); }
inline Expr operator-(Expr x) { return x.builder().negate(x); }
inline Expr operator<(Expr x, Term y) { return x.builder().compare(Comparison::Less, x, y); }
inline Expr operator>(Expr x, Term y) { return x.builder().compare(Comparison::Greater, x, y); }
inline Expr operator<=(Expr x, Term y) { return x.builder().compare(Comparison::LessEqual, x, y); }
inline Expr operator>=(Expr x, Term y) {
  return x.builder().compare(Comparison::GreaterEqual, x, y);
}
// `==` on values already means identity.
inline Expr equal(Expr x, Term y) { return x.builder().compare(Comparison::Equal, x, y); }
inline Expr notEqual(Expr x, Term y) { return x.builder().compare(Comparison::NotEqual, x, y); }

} // namespace acc
