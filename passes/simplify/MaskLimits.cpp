#include "MaskLimits.h"
#include "acc/IR/Evaluate.h"

namespace acc {

namespace {

enum ScoreDim : uint8_t { Row, Head, Query, Key };

/// A value that the mask is made of, and which dimension of the mask each of its own is.
struct Part {
  Value value;
  Dims roles;

  /// The operand of its elementwise op.
  Part operand(unsigned index) const { return {value.getDefiningOp()->getOperand(index), roles}; }

  /// The same before it was moved or widened. A dimension of size 1 has any role.
  Part source() const {
    Operation *op = value.getDefiningOp();
    if (auto broadcast = dyn_cast_or_null<BroadcastOp>(op))
      return Part{broadcast.getInput(), pick(roles, broadcast.getDims())}.source();
    if (auto transpose = dyn_cast_or_null<TransposeOp>(op))
      return Part{transpose.getInput(), pick(roles, inverse(transpose.getPermutation()))}.source();
    if (isa_and_nonnull<arith::ExtSIOp>(op))
      return operand(0).source();
    auto reshape = dyn_cast_or_null<ReshapeOp>(op);
    if (!reshape)
      return *this;
    Part before{reshape.getInput(), Dims(rankOf(reshape.getInput()), Head)};
    for (const ReshapeGroup &group : reshapeGroups(shapeOf(before.value), shapeOf(value))) {
      if (group.from.size() != 1 || group.to.size() != 1)
        return *this;
      before.roles[group.from[0]] = roles[group.to[0]];
    }
    return before.source();
  }

  bool variesWith(ScoreDim role) const {
    Part own = source();
    if (Operation *op = own.value.getDefiningOp(); op && isElementwise(op))
      return llvm::any_of(llvm::seq(op->getNumOperands()),
                          [&](unsigned index) { return own.operand(index).variesWith(role); });
    return llvm::any_of(dimRange(0, rankOf(own.value)), [&](int64_t dim) {
      return own.roles[dim] == role && shapeOf(own.value)[dim] > 1 &&
             !isUniformAlong(own.value, dim);
    });
  }

  /// Whether it is the place along `role`, as an iota or written out.
  bool counts(ScoreDim role) const {
    if (auto iota = value.getDefiningOp<IotaOp>())
      return roles[iota.getDim()] == role;
    DenseIntElementsAttr elements;
    return matchPattern(value, m_Constant(&elements)) && !variesWith(Row) &&
           !variesWith(role == Key ? Query : Key) &&
           integersOf(elements) == dimRange(0, countOf(value));
  }
};

/// slope * (the key's place) + rest, where the rest looks at the query alone.
struct Affine {
  int64_t slope = 0;
  Value rest;
  /// If the rest is known to be first * (the query's place) + second.
  std::optional<std::pair<int64_t, int64_t>> form;
};

class Reader {
public:
  Reader(Builder &b, ArrayRef<int64_t> shape)
      : b(b), shape(shape), first(constant(Query, 0)), end(constant(Query, shape[Key])),
        isKeyKept(b.full({shape[Row], shape[Key]}, b.getI1Type(), 1)) {}

  bool add(const Part &given) {
    Part term = given.source();
    if (term.variesWith(Head))
      return false;
    if (term.value.getDefiningOp<arith::AndIOp>())
      return add(term.operand(0)) && add(term.operand(1));
    if (splatOf(term.value).value_or(0) != 0)
      return true;
    if (!term.variesWith(Key) || !term.variesWith(Query)) {
      hasOwnKey = false;
      if (term.variesWith(Key))
        isKeyKept = b.logicalAnd(isKeyKept, along(term, Key));
      else
        end = b.select(along(term, Query), end, 0.0);
      return true;
    }
    auto compare = term.value.getDefiningOp<arith::CmpIOp>();
    if (!compare)
      return false;
    using enum arith::CmpIPredicate;
    Part lhs = term.operand(0), rhs = term.operand(1);
    arith::CmpIPredicate relation = compare.getPredicate();
    if (relation == eq)
      return addSegments(lhs, rhs) || addSegments(rhs, lhs);
    if (relation == sgt || relation == sge)
      std::swap(lhs, rhs);
    return llvm::is_contained({slt, sle, sgt, sge}, relation) &&
           addBound(lhs, rhs, relation == slt || relation == sgt);
  }

  Limits limits(Value queryCount, Value keyCount) {
    if (keyCount)
      end = b.minimum(end, keyCount);
    if (queryCount)
      end = b.mask(end, 1, queryCount, 0);
    auto narrow = [&](Value x) {
      return b.convert(b.minimum(b.maximum(x, 0.0), static_cast<double>(shape[Key])),
                       b.getI32Type());
    };
    // For each bound and each key: how many keys come before it.
    SmallVector<Value> counts{narrow(first), narrow(end), narrow(b.iota(shapeOf(isKeyKept), 1))};
    if (querySegments)
      counts = countBySegment(counts);
    return {b(counts[0]) + 1.0, counts[1], b.select(isKeyKept, b(counts[2]) + 1.0, 0.0)};
  }

  bool hasOwnKey = true;

private:
  Value constant(ScoreDim role, int64_t number) {
    return b.full({shape[Row], shape[role]}, b.getI64Type(), static_cast<double>(number));
  }

  /// A part that varies with nothing else, as [batch, queries] or [batch, keys].
  Value along(const Part &part, ScoreDim role) {
    Shape sizes(shapeOf(part.value));
    Shape kept;
    Dims places; // In any order.
    for (auto [size, own] : llvm::zip(sizes, part.roles)) {
      size = own == Row || own == role ? size : 1;
      if (size > 1) {
        kept.push_back(size);
        places.push_back(own == Row ? 0 : 1);
      }
    }
    Value vector = b.reshape(b.slice(part.value, Shape(sizes.size(), 0), sizes), kept);
    return b.broadcast(vector, {shape[Row], shape[role]}, places);
  }

  /// The same counts, once the keys are ordered by their segment and only then by their place.
  SmallVector<Value> countBySegment(ArrayRef<Value> places) {
    auto sorted = [&](Value x) { return b.sort(x, 1, shapeOf(x)[1], /*descending=*/false); };
    // The sorts are stable, so a bound stays before the key at its place.
    Value order = sorted(b.concat(places, 1));
    Value segments = b.concat({querySegments, querySegments, keySegments}, 1);
    order = b.takeAlong(order, sorted(b.takeAlong(segments, order, 1)), 1);
    Expr isKey = b.convert(b(order) >= static_cast<double>(2 * shape[Query]), b.getI32Type());
    Value counts = b.takeAlong(b.cumulate(Reduction::Sum, isKey, 1) - isKey,
                               sorted(b.convert(order, b.getI32Type())), 1);
    return {b.sliceDim(counts, 1, 0, shape[Query]),
            b.sliceDim(counts, 1, shape[Query], shape[Query]),
            b.sliceDim(counts, 1, 2 * shape[Query], shape[Key])};
  }

  bool addSegments(const Part &ofQuery, const Part &ofKey) {
    if (querySegments || ofQuery.variesWith(Key) || ofKey.variesWith(Query) ||
        elementTypeOf(ofKey.value).isInteger(1))
      return false;
    querySegments = along(ofQuery, Query);
    keySegments = along(ofKey, Key);
    hasOwnKey &= ofQuery.source().value == ofKey.source().value;
    return true;
  }

  std::optional<Affine> affineOf(const Part &given) {
    Part part = given.source();
    Operation *op = part.value.getDefiningOp();
    if (isa_and_nonnull<arith::AddIOp, arith::SubIOp>(op)) {
      std::optional<Affine> x = affineOf(part.operand(0)), y = affineOf(part.operand(1));
      return x && y ? std::optional(combine(*x, *y, isa<arith::AddIOp>(op) ? 1 : -1))
                    : std::nullopt;
    }
    if (part.variesWith(Key))
      return part.counts(Key) ? std::optional(Affine{1, constant(Query, 0), {{0, 0}}})
                              : std::nullopt;
    Affine affine{0, b.convert(along(part, Query), b.getI64Type())};
    if (std::optional<double> number = splatOf(part.value); number && std::abs(*number) < INT32_MAX)
      affine.form = {0, static_cast<int64_t>(*number)};
    else if (part.counts(Query))
      affine.form = {1, 0};
    return affine;
  }

  /// x + sign * y.
  Affine combine(const Affine &x, const Affine &y, int64_t sign) {
    Affine sum{x.slope + sign * y.slope,
               sign > 0 ? b.add(x.rest, y.rest) : b.subtract(x.rest, y.rest)};
    if (x.form && y.form)
      sum.form = {x.form->first + sign * y.form->first, x.form->second + sign * y.form->second};
    return sum;
  }

  /// lhs <= rhs, or lhs < rhs.
  bool addBound(const Part &lhs, const Part &rhs, bool isStrict) {
    Part inner = lhs.source();
    // That is what an absolute value is.
    if (inner.value.getDefiningOp<arith::MaxSIOp>())
      return addBound(inner.operand(0), rhs, isStrict) && addBound(inner.operand(1), rhs, isStrict);
    std::optional<Affine> x = affineOf(lhs), y = affineOf(rhs);
    if (!x || !y)
      return false;
    Affine margin = combine(*y, *x, -1);
    int64_t least = isStrict ? 1 : 0;
    // slope * key + rest >= least
    if (margin.slope == 1)
      first = b.maximum(first, static_cast<double>(least) - b(margin.rest));
    else if (margin.slope == -1)
      end = b.minimum(end, b(margin.rest) + static_cast<double>(1 - least));
    hasOwnKey &= margin.form && margin.form->first == -margin.slope && margin.form->second >= least;
    return std::abs(margin.slope) == 1;
  }

  Builder &b;
  Shape shape;
  Value first, end, isKeyKept, querySegments, keySegments;
};

} // namespace

std::optional<Limits> limitsOf(Builder &b, Value mask, bool needsOwnKey, Value queryCount,
                               Value keyCount) {
  // Nothing may be built unless it is used, or the rewriting would never end.
  Block trial;
  Builder aside(b.getLoc(), b.getContext());
  aside.setInsertionPointToEnd(&trial);
  Reader reader(aside, shapeOf(mask));
  bool isSquare = shapeOf(mask)[Query] == shapeOf(mask)[Key];
  if (!reader.add({mask, {Row, Head, Query, Key}}) ||
      (needsOwnKey && !(reader.hasOwnKey && isSquare)))
    return std::nullopt;
  Limits limits = reader.limits(queryCount, keyCount);
  for (Operation &op : llvm::make_early_inc_range(trial)) {
    op.remove();
    b.insert(&op);
  }
  return limits;
}

} // namespace acc
