#include "DimClasses.h"

#include "acc/IR/StateLayout.h"

#include "llvm/ADT/EquivalenceClasses.h"

#include <numeric>

namespace acc {

namespace {

/// A dimension of a value or of a state.
using Dim = std::pair<void *, int64_t>;

Dim dimOf(Value value, int64_t dim) { return {value.getAsOpaquePointer(), dim}; }

/// Whether the value is a weight, but for casts, moves and a choice among its entries.
bool isWeight(Value value) {
  Operation *op = value.getDefiningOp();
  return op &&
         (isa<ReadOp>(op) || ((op->hasTrait<Movement>() || isa<CastOpInterface, GatherOp>(op)) &&
                              isWeight(op->getOperand(0))));
}

class Classifier {
public:
  explicit Classifier(ModuleOp module)
      : module(module), symbols(module), ops(collect<Operation *>(mainFunction(module))) {}

  std::vector<DimClass> run() {
    findDependents();
    for (Operation *op : ops)
      tie(op);
    for (StateOp state : module.getOps<StateOp>())
      for (auto [dim, size] : llvm::enumerate(cast<ShapedType>(state.getType()).getShape()))
        addState(state, static_cast<int64_t>(dim), size);
    for (Operation *op : ops)
      measure(op);
    std::vector<DimClass> found;
    for (DimClass &one : llvm::make_second_range(classes))
      if (llvm::any_of(llvm::make_first_range(one.state), holdsWeights))
        found.push_back(std::move(one));
    return found;
  }

private:
  /// Masks and constants are shared by layers that have nothing to do with each other. So only what
  /// depends on state ties dimensions together.
  void findDependents() {
    for (Operation *op : ops)
      if (isa<ReadOp, LoopOp>(op) || llvm::any_of(op->getOperands(), [&](Value x) {
            return depends(x) ||
                   (x.getDefiningOp<BroadcastOp>() && depends(x.getDefiningOp()->getOperand(0)));
          }))
        if (!isa<BroadcastOp>(op))
          dependents.insert(op);
  }

  bool depends(Value value) const {
    return dependents.contains(value.getDefiningOp()) ||
           (isa<BlockArgument>(value) && isa<LoopOp>(value.getParentBlock()->getParentOp()));
  }

  /// What a dimension stands for, looking through a broadcast; nothing if it ties nothing.
  std::optional<Dim> resolve(Value value, int64_t dim) const {
    if (auto broadcast = value.getDefiningOp<BroadcastOp>()) {
      std::optional<int64_t> inner = dimOfFactor(broadcast.getDims(), dim);
      return inner ? resolve(broadcast.getInput(), *inner) : std::nullopt;
    }
    return depends(value) ? std::optional(dimOf(value, dim)) : std::nullopt;
  }

  void tieAll(Value value, void *other) {
    for (int64_t dim : dimRange(0, rankOf(value)))
      if (std::optional<Dim> own = resolve(value, dim))
        ties.unionSets(*own, {other, dim});
  }

  /// Calls `visit` with each dimension that ties, its value, and its factor.
  void forEachDim(Operation *op, const FactorRule &rule,
                  function_ref<void(Dim, Value, int64_t)> visit) const {
    auto visitAll = [&](ValueRange values, ArrayRef<Dims> factors) {
      for (auto [value, dims] : llvm::zip(values, factors))
        for (auto [dim, factor] : llvm::enumerate(dims))
          if (std::optional<Dim> found = resolve(value, static_cast<int64_t>(dim)))
            visit(*found, value, factor);
    };
    visitAll(op->getOperands(), rule.operands);
    visitAll(op->getResults(), rule.results);
  }

  std::optional<FactorRule> ruleOf(Operation *op) const {
    return dependents.contains(op) ? factorsAlong(op, tensorAxis) : std::nullopt;
  }

  void tie(Operation *op) {
    if (auto read = dyn_cast<ReadOp>(op)) {
      tieAll(read, symbols.lookup(read.getState()));
    } else if (auto write = dyn_cast<WriteOp>(op)) {
      tieAll(write.getValue(), symbols.lookup(write.getState()));
    } else if (auto loop = dyn_cast<LoopOp>(op)) {
      for (auto [result, carried, yielded] :
           llvm::zip(loop.getResults(), loop.getBody()->getArguments(),
                     loop.getBody()->getTerminator()->getOperands()))
        for (Value value : {Value(carried), yielded})
          tieAll(value, result.getAsOpaquePointer());
    } else if (std::optional<FactorRule> rule = ruleOf(op)) {
      SmallVector<std::optional<Dim>> firsts(rule->factors.size());
      forEachDim(op, *rule, [&](Dim dim, Value, int64_t factor) {
        if (factor == FactorRule::none)
          return;
        firsts[factor] = firsts[factor].value_or(dim);
        ties.unionSets(*firsts[factor], dim);
      });
    }
  }

  DimClass &classOf(Dim dim) { return classes[ties.getOrInsertLeaderValue(dim)]; }

  void addState(StateOp state, int64_t dim, int64_t size) {
    DimClass &own = classOf({state.getOperation(), dim});
    own.units = std::gcd(own.units, size);
    // A tensor cannot be split twice along one axis.
    if (!own.state.try_emplace(state, dim).second) {
      own.units = 1;
      own.repeats[state] = dim;
    }
  }

  void measure(Operation *op) {
    std::optional<FactorRule> rule = ruleOf(op);
    if (!rule)
      return;
    llvm::SmallDenseSet<int64_t> seen, weighed;
    forEachDim(op, *rule, [&](Dim dim, Value value, int64_t factor) {
      DimClass &own = classOf(dim);
      own.values.insert(Value::getFromOpaquePointer(dim.first));
      if (factor == FactorRule::none) {
        own.traffic += bytesOf(value);
        return;
      }
      bool isSummed = rule->factors[factor].reduction.has_value();
      own.units = std::gcd(own.units, rule->factors[factor].size);
      if (isSummed && seen.insert(factor).second)
        own.traffic += bytesOf(op->getResult(0));
      if (value.getDefiningOp() != op && isWeight(value) && weighed.insert(factor).second)
        addWork(own, op, value, isSummed);
    });
  }

  static void addWork(DimClass &own, Operation *op, Value weight, bool isSummed) {
    if (isa<DotOp, RoutedDotOp, ConvolutionOp>(op)) {
      own.work += cast<Costed>(op).flops();
      own.isProduced |= !isSummed;
    } else if (isa<GatherOp>(op) && isSummed && own.units * own.units > countOf(weight)) {
      own.isProduced = own.isVocabulary = true;
    }
  }

  ModuleOp module;
  SymbolTable symbols;
  SmallVector<Operation *> ops;
  DenseSet<Operation *> dependents;
  llvm::EquivalenceClasses<Dim> ties;
  llvm::MapVector<Dim, DimClass> classes;
};

} // namespace

std::vector<DimClass> findDimClasses(ModuleOp module) { return Classifier(module).run(); }

} // namespace acc
