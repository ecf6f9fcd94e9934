#include "Rules.h"

#include "acc/IR/Scan.h"

#include "llvm/ADT/EquivalenceClasses.h"

#include <numeric>

namespace acc {

namespace {

/// A dimension of one of the body's values. Unrelated ops share a splat, so each use has its own.
using Dim = std::pair<void *, int64_t>;

Dim dimOf(Value value, int64_t dim) { return {value.getAsOpaquePointer(), dim}; }
Dim dimOf(OpOperand &use, int64_t dim) {
  return splatOf(use.get()) ? Dim(&use, dim) : dimOf(use.get(), dim);
}

/// The dimensions of a body that its ops tie together.
class DimGroups {
public:
  explicit DimGroups(ScanOp scan) {
    for (Operation &op : scan.getBody()->without_terminator())
      if (!isa<ExtentOp>(op) && !splatOf(op.getResult(0)))
        add(&op);
    Operation *yield = scan.getBody()->getTerminator();
    for (auto [carried, next] : llvm::zip(scan.getCarried(), yield->getOpOperands()))
      for (int64_t dim : dimRange(0, rankOf(carried)))
        ties.unionSets(dimOf(carried, dim), dimOf(next, dim));

    for (Value argument : scan.getBody()->getArguments())
      measure(argument);
    for (Operation &op : *scan.getBody())
      for (Value result : op.getResults())
        measure(result);
    for (auto [dim, size] : multiples)
      units[leaderOf(dim)] = std::gcd(units[leaderOf(dim)], size);
  }

  Dim leaderOf(Dim dim) { return ties.getOrInsertLeaderValue(dim); }
  /// The most parts into which the group can be split: 0 if some op needs all of it at once.
  int64_t unitsOf(Dim dim) {
    auto isInGroup = [&](Dim other) { return leaderOf(other) == leaderOf(dim); };
    return llvm::any_of(whole, isInGroup) ? 0 : units.lookup(leaderOf(dim));
  }

private:
  void add(Operation *op) {
    FactorRule rule =
        isa<BoundOp>(op) ? FactorRule::aligned(op) : factorsOf(op).value_or(FactorRule(op));
    SmallVector<std::optional<Dim>> firsts(rule.factors.size());
    auto visit = [&](Dim dim, int64_t factor) {
      if (factor == FactorRule::none || rule.factors[factor].reduction)
        whole.push_back(dim);
      if (factor == FactorRule::none)
        return;
      firsts[factor] = firsts[factor].value_or(dim);
      ties.unionSets(*firsts[factor], dim);
      multiples.emplace_back(dim, rule.factors[factor].size);
    };
    for (auto [use, factors] : llvm::zip(op->getOpOperands(), rule.operands))
      for (int64_t dim : dimRange(0, std::ssize(factors)))
        visit(dimOf(use, dim), factors[dim]);
    for (auto [result, factors] : llvm::zip(op->getResults(), rule.results))
      for (int64_t dim : dimRange(0, std::ssize(factors)))
        visit(dimOf(result, dim), factors[dim]);
    // A part of an iota would have to know where it starts.
    if (auto iota = dyn_cast<IotaOp>(op))
      whole.push_back(dimOf(iota, static_cast<int64_t>(iota.getDim())));
  }

  void measure(Value value) {
    llvm::SmallDenseSet<Dim> seen;
    for (int64_t dim : dimRange(0, rankOf(value))) {
      multiples.emplace_back(dimOf(value, dim), shapeOf(value)[dim]);
      // A tensor cannot be split twice along one axis.
      if (!seen.insert(leaderOf(dimOf(value, dim))).second)
        whole.push_back(dimOf(value, dim));
    }
  }

  llvm::EquivalenceClasses<Dim> ties;
  SmallVector<Dim> whole;
  SmallVector<std::pair<Dim, int64_t>> multiples;
  DenseMap<Dim, int64_t> units;
};

/// A dimension of an operand or a result, and what it is in the body.
struct Crossing {
  Value outer;
  int64_t outerDim = 0;
  Dim inner;
  int64_t innerSize = 0;
  /// Numbers the operands, and then the results.
  size_t position = 0;
};

SmallVector<Crossing> crossingsOf(ScanOp scan) {
  SmallVector<Crossing> found;
  size_t position = 0;
  auto add = [&](Value outer, auto &&inner, ArrayRef<int64_t> shape) {
    for (int64_t dim : dimRange(0, std::ssize(shape)))
      found.push_back({outer, dim + rankOf(outer) - std::ssize(shape), dimOf(inner, dim),
                       shape[dim], position});
    ++position;
  };
  for (auto [operand, argument] : llvm::zip(scan.getOperands(), scan.getBody()->getArguments()))
    add(operand, argument, shapeOf(argument));
  for (auto [result, yielded] :
       llvm::zip(scan.getResults(), scan.getBody()->getTerminator()->getOpOperands()))
    add(result, yielded, shapeOf(yielded.get()));
  return found;
}

} // namespace

ValueRange ScanOp::getCarried() { return getBody()->getArguments().take_front(getInits().size()); }
ValueRange ScanOp::getEntries() {
  return getBody()->getArguments().slice(getInits().size(), getSequences().size());
}
ValueRange ScanOp::getCaptures() {
  return getBody()->getArguments().take_back(getInvariants().size());
}
ValueRange ScanOp::getNextCarried() {
  return getBody()->getTerminator()->getOperands().take_front(getInits().size());
}
ValueRange ScanOp::getOutputs() {
  return getBody()->getTerminator()->getOperands().drop_front(getInits().size());
}
ValueRange ScanOp::getFinals() { return getResults().take_front(getInits().size()); }
ValueRange ScanOp::getStacks() { return getResults().drop_front(getInits().size()); }

Value ScanOp::invariantFor(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  auto scan = argument ? dyn_cast<ScanOp>(argument.getOwner()->getParentOp()) : nullptr;
  return scan && argument.getArgNumber() >= scan.getNumOperands() - scan.getInvariants().size()
             ? scan.getOperand(argument.getArgNumber())
             : Value();
}

LogicalResult ScanOp::verify() {
  Block &body = *getBody();
  if (body.empty() || !isa<YieldOp>(body.back()) || body.getNumArguments() != getNumOperands() ||
      body.back().getNumOperands() != getNumResults() || getNumResults() < getInits().size())
    return emitOpError() << "needs a body that takes each operand, and yields each result";
  if (!llvm::all_of(body.without_terminator(),
                    [](Operation &op) { return isPure(&op) && op.getNumResults() > 0; }))
    return emitOpError() << "needs a body without effects";
  auto stacks = [&](Value whole, Value entry) {
    return isa<RankedTensorType>(entry.getType()) && rankOf(whole) > 0 &&
           shapeOf(whole)[0] == static_cast<int64_t>(getCount()) &&
           shapeOf(whole).drop_front() == shapeOf(entry) &&
           elementTypeOf(whole) == elementTypeOf(entry);
  };
  for (ValueRange values : {getCarried(), getNextCarried(), getFinals()})
    if (!llvm::equal(values.getTypes(), getInits().getTypes()))
      return emitOpError() << "needs each carried value to keep its type";
  if (!llvm::equal(getCaptures().getTypes(), getInvariants().getTypes()) ||
      !llvm::all_of_zip(getSequences(), getEntries(), stacks) ||
      !llvm::all_of_zip(getStacks(), getOutputs(), stacks))
    return emitOpError() << "needs sequences and stacks with an entry for each turn";
  return success();
}

FactorRule ScanOp::factors() {
  FactorRule rule(*this);
  DimGroups groups(*this);
  DenseMap<Dim, int64_t> factors;
  for (const Crossing &crossing : crossingsOf(*this)) {
    auto [entry, isNew] = factors.try_emplace(groups.leaderOf(crossing.inner), FactorRule::none);
    if (int64_t units = isNew ? groups.unitsOf(crossing.inner) : 0; units > 0)
      entry->second = rule.add(units);
    Dims &dims = crossing.position < getNumOperands()
                     ? rule.operands[crossing.position]
                     : rule.results[crossing.position - getNumOperands()];
    dims[crossing.outerDim] = entry->second;
  }
  return rule;
}

int64_t ScanOp::flops() {
  int64_t count = 0;
  for (Costed op : getBody()->getOps<Costed>())
    count += op.flops();
  return count * static_cast<int64_t>(getCount());
}

void ScanOp::fitBody() {
  DimGroups groups(*this);
  DenseMap<Dim, std::pair<int64_t, int64_t>> ratios;
  for (const Crossing &crossing : crossingsOf(*this))
    if (int64_t size = shapeOf(crossing.outer)[crossing.outerDim]; size != crossing.innerSize)
      ratios[groups.leaderOf(crossing.inner)] = {size, crossing.innerSize};
  if (ratios.empty())
    return;
  auto resized = [&](auto &&holder, Value value) {
    Shape shape(shapeOf(value));
    for (int64_t dim : dimRange(0, rankOf(value))) {
      auto [now, before] = ratios.lookup_or(groups.leaderOf(dimOf(holder, dim)), std::pair(1, 1));
      shape[dim] = shape[dim] * now / before;
    }
    return typeOf(value).clone(shape);
  };
  for (Value argument : getBody()->getArguments())
    argument.setType(resized(argument, argument));
  for (Operation &op : *getBody()) {
    for (OpOperand &use : op.getOpOperands())
      if (SplatElementsAttr splat; matchPattern(use.get(), m_Constant(&splat)))
        use.set(Builder(&op).constant(splat.resizeSplat(resized(use, use.get()))));
    for (Value result : op.getResults())
      result.setType(resized(result, result));
    if (auto inner = dyn_cast<ScanOp>(op))
      inner.fitBody();
  }
}

void resolveExtents(ScanOp scan) {
  Block *body = scan.getBody();
  auto isInside = [&](Value value) { return value.getParentBlock() == body; };
  if (body->getOps<ExtentOp>().empty() && body->getOps<BoundOp>().empty())
    return;
  // The scan is still open, so a value from outside may stand in the body.
  SmallVector<Crossing> crossings = crossingsOf(scan);
  for (Operation &op : *body)
    for (Value x : llvm::make_filter_range(op.getOperands(), std::not_fn(isInside)))
      for (int64_t dim : dimRange(0, rankOf(x)))
        crossings.push_back({x, dim, dimOf(x, dim), shapeOf(x)[dim]});

  DimGroups groups(scan);
  SmallVector<std::pair<Operation *, Value>> replacements;
  for (ExtentOp extent : body->getOps<ExtentOp>()) {
    if (!isInside(extent.getInput()))
      continue;
    Builder b(extent);
    auto dim = static_cast<int64_t>(extent.getDim());
    int64_t size = shapeOf(extent.getInput())[dim];
    // A first carried value may be mere zeros, which know nothing of the batch.
    Value known = b.integer(size);
    for (const Crossing &crossing : crossings)
      if (crossing.innerSize == size && !isFree(crossing.outer) &&
          groups.leaderOf(crossing.inner) == groups.leaderOf(dimOf(extent.getInput(), dim)))
        known = b.extent(crossing.outer, crossing.outerDim);
    replacements.emplace_back(extent, known);
  }
  for (auto [op, value] : replacements) {
    op->getResult(0).replaceAllUsesWith(value);
    op->erase();
  }
  DenseSet<Value> varying(llvm::from_range, body->getArguments());
  for (Operation &op : llvm::make_early_inc_range(*body)) {
    if (llvm::none_of(op.getOperands(), [&](Value x) { return varying.contains(x); }))
      continue;
    if (auto bound = dyn_cast<BoundOp>(op)) {
      bound.replaceAllUsesWith(bound.getInput());
      bound.erase();
    } else {
      varying.insert_range(op.getResults());
    }
  }
}

SmallVector<Value> ScanOp::stablehlo(Builder &b) {
  size_t carried = getInits().size();
  SmallVector<Value> inits(getInits());
  for (Value stack : getStacks())
    inits.push_back(b.fullLike(stack, 0));
  return hlo::repeat(b, turnsOf(*this), inits, [&](ValueRange given) {
    Value turn = getReverse() ? static_cast<double>(turnsOf(*this) - 1) - b(given[0]) : given[0];
    auto withStarts = [&](SmallVector<Value> operands) {
      operands.push_back(turn);
      operands.append(rankOf(operands[0]) - 1, b.fullLike(turn, 0));
      return operands;
    };
    SmallVector<Value> arguments(given.slice(1, carried));
    for (Value sequence : getSequences()) {
      Shape one = withSize(shapeOf(sequence), 0, 1);
      Value entry =
          hlo::make(b, "dynamic_slice", withStarts({sequence}), typeOf(sequence).clone(one),
                    {{"slice_sizes", b.getDenseI64ArrayAttr(one)}});
      arguments.push_back(b.reshape(entry, shapeOf(sequence).drop_front()));
    }
    llvm::append_range(arguments, getInvariants());
    SmallVector<Value> next = hlo::inlineBody(b, *getBody(), arguments);
    for (auto [output, stack] :
         llvm::zip(llvm::drop_begin(next, carried), given.drop_front(1 + carried)))
      output = hlo::make(b, "dynamic_update_slice",
                         withStarts({stack, b.reshape(output, withSize(shapeOf(stack), 0, 1))}),
                         stack.getType());
    return next;
  });
}

} // namespace acc
