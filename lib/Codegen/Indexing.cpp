#include "Indexing.h"

#include "Scalars.h"

#include <numeric>

namespace acc::codegen {

namespace {

/// The bound of a quotient whose dividend may have wrapped around, which happens only in lanes
/// that are masked off. It is beyond any tensor, and leaves room to multiply.
constexpr int64_t unbounded = int64_t{1} << 40;

int64_t floorMod(int64_t value, int64_t divisor) { return (value % divisor + divisor) % divisor; }

} // namespace

Index Index::operator+(const Index &other) const {
  Index sum{constant + other.constant, laneStride + other.laneStride, terms};
  for (auto [atom, coefficient] : other.terms)
    sum.terms[atom] += coefficient;
  std::erase_if(sum.terms, [](auto term) { return term.second == 0; });
  return sum;
}

Index Index::operator*(int64_t factor) const {
  if (factor == 0)
    return {};
  Index scaled{constant * factor, laneStride * factor, terms};
  for (auto &term : scaled.terms)
    term.second *= factor;
  return scaled;
}

int64_t Index::alignment() const {
  int64_t divisor = std::abs(constant);
  for (auto [atom, coefficient] : terms)
    divisor = std::gcd(divisor, coefficient);
  return divisor;
}

Index Indexer::atom(Value value, int64_t limit) {
  if (limit == 1)
    return {};
  atoms.push_back({value, limit - 1});
  return {0, 0, {{atoms.size() - 1, 1}}};
}

Interval Indexer::range(const Index &index) const {
  Interval range{index.constant, index.constant};
  auto widen = [&](int64_t coefficient, int64_t most) {
    int64_t reach = std::min(llvm::SaturatingMultiply<uint64_t>(std::abs(coefficient), most),
                             uint64_t{unbounded});
    (coefficient > 0 ? range.most : range.least) += coefficient > 0 ? reach : -reach;
  };
  widen(index.laneStride, lanes - 1);
  for (auto [atom, coefficient] : index.terms)
    widen(coefficient, atoms[atom].most);
  return range;
}

bool Indexer::isStrided(const Index &index) const {
  return llvm::none_of(index.terms, [&](auto term) { return isVector(atoms[term.first].value); });
}

std::pair<Index, Index> Indexer::divide(const Index &index, int64_t divisor) {
  // What is a multiple of the divisor goes straight into the quotient.
  Index rest{floorMod(index.constant, divisor)};
  Index quotient{(index.constant - rest.constant) / divisor};
  if (index.laneStride % divisor == 0)
    quotient.laneStride = index.laneStride / divisor;
  else
    rest.laneStride = index.laneStride;
  for (auto [atom, coefficient] : index.terms) {
    if (coefficient % divisor == 0)
      quotient.terms[atom] = coefficient / divisor;
    else
      rest.terms[atom] = coefficient;
  }
  Interval bounds = range(rest);
  if (bounds.least >= 0 && bounds.most < divisor)
    return {quotient, rest};
  if (bounds.least < 0) {
    quotient = {};
    rest = index;
  }

  // If the lanes stay within one multiple of `unit`, one scalar division serves them all.
  int64_t unit = Index{divisor, 0, rest.terms}.alignment();
  Index within{floorMod(rest.constant, unit), rest.laneStride};
  if (range(within).least < 0 || range(within).most >= unit) {
    within = {};
    unit = 1;
  }
  Index units = rest + within * -1;
  units.constant /= unit;
  for (auto &term : units.terms)
    term.second /= unit;
  auto [more, remainder] = emitDivision(units, divisor / unit);
  return {quotient + more, remainder * unit + within};
}

std::pair<Index, Index> Indexer::emitDivision(const Index &dividend, int64_t divisor) {
  auto [entry, isNew] = divisions.try_emplace({dividend, divisor});
  if (isNew) {
    Value value = materialize(dividend);
    Value by = integerLike(b, value, divisor);
    Interval bounds = range(dividend);
    atoms.push_back({arith::DivUIOp::create(b, value, by),
                     bounds.least < 0 ? unbounded : bounds.most / divisor, dividend, divisor});
    atoms.push_back({arith::RemUIOp::create(b, value, by), divisor - 1});
    entry->second = {{0, 0, {{atoms.size() - 2, 1}}}, {0, 0, {{atoms.size() - 1, 1}}}};
  }
  return entry->second;
}

SmallVector<Index> Indexer::delinearize(Index flat, ArrayRef<int64_t> shape) {
  SmallVector<Index> coordinates(shape.size());
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1)
      continue;
    if (product(shape.take_front(dim)) == 1)
      coordinates[dim] = flat;
    else
      std::tie(flat, coordinates[dim]) = divide(flat, shape[dim]);
  }
  return coordinates;
}

Index Indexer::linearize(ArrayRef<Index> coordinates, ArrayRef<int64_t> shape) const {
  Index flat;
  for (auto [coordinate, size] : llvm::zip(coordinates, shape))
    flat = flat * size + (size == 1 ? Index() : coordinate);
  return rejoin(flat);
}

Index Indexer::rejoin(Index flat) const {
  // Later atoms first: they are made from earlier ones.
  for (size_t number = atoms.size(); number-- > 0;) {
    auto quotient = flat.terms.find(number);
    auto remainder = flat.terms.find(number + 1);
    if (atoms[number].divisor == 0 || quotient == flat.terms.end() ||
        remainder == flat.terms.end() ||
        quotient->second != remainder->second * atoms[number].divisor)
      continue;
    int64_t scale = remainder->second;
    flat.terms.erase(quotient);
    flat.terms.erase(remainder);
    flat = flat + atoms[number].dividend * scale;
  }
  return flat;
}

Value Indexer::constant(int64_t value) { return arith::ConstantIntOp::create(b, type, value); }

Value Indexer::firstLane(Index index) {
  index.laneStride = 0;
  return materialize(index);
}

Value Indexer::materialize(const Index &index) {
  Value sum = constant(index.constant);
  auto add = [&](Value value, int64_t coefficient) {
    value = b.createOrFold<arith::MulIOp>(value, integerLike(b, value, coefficient));
    sum = apply<arith::AddIOp>(b, value, sum);
  };
  for (auto [atom, coefficient] : index.terms)
    add(atoms[atom].value, coefficient);
  if (index.laneStride != 0 && lanes > 1)
    add(arith::ConstantOp::create(b,
                                  makeIntegers(VectorType::get(lanes, type), dimRange(0, lanes))),
        index.laneStride);
  return sum;
}

Value Indexer::isBelow(const Index &index, int64_t bound, bool negated) {
  bool lanesAgree = index.laneStride == 1 && (index + -bound).alignment() % lanes == 0;
  Value value = lanesAgree ? firstLane(index) : materialize(index);
  return arith::CmpIOp::create(b, negated ? arith::CmpIPredicate::sge : arith::CmpIPredicate::slt,
                               value, integerLike(b, value, bound));
}

} // namespace acc::codegen
