#include "Chunks.h"

#include <numeric>

namespace acc {

namespace {

/// How some ops divide along one dimension of the first one's result.
struct Division {
  struct Step {
    Operation *op = nullptr;
    /// Where the rows lie in each. A result that lacks them is a sum over them.
    SmallVector<std::optional<int64_t>> operandDims, resultDims;
  };
  std::vector<Step> steps;
  /// The most parts that every op can be cut into.
  int64_t units = 0;

  /// Nothing if an op needs all rows at once.
  static std::optional<Division> of(ArrayRef<Operation *> ops, int64_t dim) {
    Division division;
    DenseMap<Value, std::optional<int64_t>> dims;
    for (Operation *op : ops) {
      std::optional<FactorRule> rule = factorsOf(op);
      if (!rule)
        return std::nullopt;
      llvm::SmallSetVector<int64_t, 2> factors;
      for (auto [operand, own] : llvm::zip(op->getOperands(), rule->operands))
        if (auto known = dims.find(operand); known != dims.end())
          factors.insert(known->second ? own[*known->second] : FactorRule::none);
      if (factors.empty() && shapeOf(op->getResult(0)) == shapeOf(ops.front()->getResult(0)))
        factors.insert(rule->results[0][dim]);
      if (factors.size() != 1 || factors[0] == FactorRule::none || rule->accumulator ||
          rule->factors[factors[0]].reduction.value_or(Reduction::Sum) != Reduction::Sum)
        return std::nullopt;
      auto place = [&](ArrayRef<int64_t> own) { return dimOfFactor(own, factors[0]); };
      Step step{op, llvm::map_to_vector(rule->operands, place),
                llvm::map_to_vector(rule->results, place)};
      for (auto [result, at] : llvm::zip(op->getResults(), step.resultDims))
        dims[result] = at;
      division.units = std::gcd(division.units, rule->factors[factors[0]].size);
      division.steps.push_back(std::move(step));
    }
    return division;
  }
};

class Chunker {
public:
  explicit Chunker(const Division &division) : division(division), b(division.steps.back().op) {
    for (const Division::Step &step : division.steps)
      own.insert(step.op);
  }

  void run(int64_t chunks) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      first = division.units * chunk / chunks;
      units = division.units * (chunk + 1) / chunks - first;
      copies.clear();
      for (const Division::Step &step : division.steps)
        copy(step);
    }
    for (const Division::Step &step : llvm::reverse(division.steps)) {
      b.setLoc(step.op->getLoc());
      for (auto [result, dim] : llvm::zip(step.op->getResults(), step.resultDims))
        if (auto found = parts.find(result); found != parts.end())
          result.replaceAllUsesWith(dim ? b.concat(found->second, *dim)
                                        : b.convert(found->second[0], elementTypeOf(result)));
    }
    for (const Division::Step &step : llvm::reverse(division.steps))
      step.op->erase();
  }

private:
  ShapedType chunkType(Value value, std::optional<int64_t> dim) const {
    auto type = cast<ShapedType>(value.getType());
    return dim ? type.clone(withSize(type.getShape(), *dim,
                                     type.getShape()[*dim] / division.units * units))
               : type;
  }

  /// The current rows of a value. A mask is made in that size, so that no kernel stores it whole.
  Value rowsOf(Value value, std::optional<int64_t> dim) {
    if (Value known = copies.lookupOrNull(value))
      return known;
    if (!dim)
      return value;
    Operation *op = value.getDefiningOp();
    ShapedType type = chunkType(value, dim);
    if (op && isElementwise(op) && llvm::all_of(op->getOperands(), isFree))
      return b
          .remake(op,
                  llvm::map_to_vector(op->getOperands(), [&](Value x) { return rowsOf(x, dim); }),
                  type)
          ->getResult(0);
    return b.sliceDim(value, *dim, shapeOf(value)[*dim] / division.units * first,
                      type.getShape()[*dim]);
  }

  void copy(const Division::Step &step) {
    b.setLoc(step.op->getLoc());
    SmallVector<Value> operands;
    for (auto [operand, dim] : llvm::zip(step.op->getOperands(), step.operandDims))
      operands.push_back(rowsOf(operand, dim));
    SmallVector<Type> types;
    for (auto [result, dim] : llvm::zip(step.op->getResults(), step.resultDims))
      types.push_back(dim || !isFloat(result) ? chunkType(result, dim)
                                              : chunkType(result, dim).clone(wideFloatOf(result)));
    Operation *made = b.remake(step.op, operands, types);
    copies.map(step.op->getResults(), made->getResults());
    for (auto [result, part, dim] :
         llvm::zip(step.op->getResults(), made->getResults(), step.resultDims)) {
      if (llvm::all_of(result.getUsers(), [&](Operation *user) { return own.contains(user); }))
        continue;
      SmallVector<Value> &list = parts[result];
      if (dim || list.empty())
        list.push_back(part);
      else
        list[0] = b.add(list[0], part);
    }
  }

  const Division &division;
  Builder b;
  DenseSet<Operation *> own;
  /// The current chunk's.
  int64_t first = 0, units = 0;
  IRMapping copies;
  /// For each result that other ops read: its chunks so far, or their sum.
  DenseMap<Value, SmallVector<Value>> parts;
};

} // namespace

SmallVector<Operation *> opsOn(ArrayRef<Value> tensors) {
  Block *block = Value(tensors.front()).getParentBlock();
  DenseSet<Operation *> makers, needed;
  for (Value tensor : tensors) {
    makers.insert(tensor.getDefiningOp());
    needed.insert_range(tensor.getUsers());
  }
  needed.insert_range(makers);
  if (llvm::any_of(needed, [&](Operation *op) { return !op || op->getBlock() != block; }))
    return {};
  for (Operation &op : llvm::reverse(*block))
    if (llvm::any_of(op.getUsers(), [&](Operation *user) { return needed.contains(user); }))
      needed.insert(&op);
  SetVector<Operation *> ops;
  for (Operation &op : *block)
    if (makers.contains(&op) ||
        (needed.contains(&op) &&
         llvm::any_of(op.getOperands(), [&](Value x) { return ops.contains(x.getDefiningOp()); })))
      ops.insert(&op);
  return llvm::to_vector(ops);
}

int64_t runInChunks(ArrayRef<Operation *> ops, int64_t wanted) {
  std::optional<Division> best;
  wanted = std::min<int64_t>(wanted, widestConcat);
  for (int64_t dim : dimRange(0, ops.empty() ? 0 : rankOf(ops.front()->getResult(0)) - 1))
    if (std::optional<Division> division = Division::of(ops, dim);
        division && (!best || (best->units < wanted && division->units > best->units)))
      best = std::move(division);
  int64_t chunks = best ? std::min(wanted, best->units) : 1;
  if (chunks < 2)
    return 1;
  Chunker(*best).run(chunks);
  return chunks;
}

} // namespace acc
