#include "Sharding.h"

#include "acc/IR/Script.h"

namespace acc {

#define GEN_PASS_DEF_PROPAGATESHARDINGS
#include "acc/Passes/Passes.h.inc"

namespace {

/// Decides, op by op, which factor the axis splits. A decision is never revised, so seeds that
/// spread first win: the batch goes before state and `step.shard`. Free values get no layout, since
/// partitioning makes them again in whichever one each use wants.
class Propagation {
public:
  Propagation(func::FuncOp function, StringAttr axis)
      : function(function), axis(axis), whole(WholeAttr::get(axis.getContext(), axis)),
        pendingSum(PendingAttr::get(axis.getContext(), axis, Reduction::Sum)),
        devices(axisSize(function->getParentOfType<ModuleOp>(), axis)),
        ops(collectOutsideScans<Operation *>(function)) {}

  void run(bool splitsSequence) {
    for (BlockArgument input : function.getArguments())
      produced[input] = orWhole(inputSplit(input, axis));
    for (OpOperand &result : returnOf(function)->getOpOperands())
      wanted[&result] = orWhole(splitAlong(
          function.getResultAttrOfType<ArrayAttr>(result.getOperandNumber(), attr::splits), axis));
    if (function->hasAttr(attr::forwardOnly) && axis != tensorAxis)
      leaveLargeWeightsInPlace();
    if (axis == expertAxis) {
      Layouts experts = layOutExperts(ops, axis, devices);
      produced.insert_range(experts.produced);
      wanted.insert_range(experts.wanted);
    }
    for (Operation *op : ops)
      if (auto shard = dyn_cast<ShardOp>(op); shard && shard.getLeads() && constrains(op, axis)) {
        wanted[&op->getOpOperand(0)] = produced[shard] = shard.getLayout();
        followsSequence = true;
      }
    spread();
    followsData = false;
    seedStateAndConstraints();
    spread();
    if (splitsSequence) {
      seedSequence();
      spread();
    }
    for (Operation *op : ops)
      record(op);
  }

private:
  Attribute orWhole(Attribute layout) const { return layout ? layout : whole; }

  void seedStateAndConstraints() {
    SymbolTable symbols(function->getParentOp());
    auto layoutOf = [&](StringRef state) {
      return orWhole(splitAlong(symbols.lookup<StateOp>(state).getSplitsAttr(), axis));
    };
    for (Operation *op : ops) {
      if (auto read = dyn_cast<ReadOp>(op))
        produced[read] = layoutOf(read.getState());
      else if (auto write = dyn_cast<WriteOp>(op))
        wanted[&write.getValueMutable()] = layoutOf(write.getState());
      else if (constrains(op, axis))
        wanted[&op->getOpOperand(0)] = produced[op->getResult(0)] = cast<ShardOp>(op).getLayout();
    }
  }

  /// For a few rows, as in generating a token, it is the rows that travel.
  void leaveLargeWeightsInPlace() {
    // A weight's gather can start early and overlap the work, and those of the rows cannot.
    constexpr int64_t advantageOfGathering = 2;
    // Small weights share one gather, while the rows would need one for each product.
    constexpr int64_t elementsOfLatency = 1 << 10;
    SymbolTable symbols(function->getParentOp());
    for (Operation *op : llvm::make_filter_range(ops, llvm::IsaPred<DotOp, GatherOp>)) {
      int64_t moved = countOf(op->getResult(0));
      if (isa<DotOp>(op))
        moved += std::min(countOf(op->getOperand(0)), countOf(op->getOperand(1)));
      FactorRule rule = *factorsAlong(op, tensorAxis);
      for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands)) {
        Value source = operand;
        while (isa_and_nonnull<arith::TruncFOp, arith::ExtFOp, FullPrecisionOp>(
            source.getDefiningOp()))
          source = source.getDefiningOp()->getOperand(0);
        auto read = source.getDefiningOp<ReadOp>();
        StateOp state = read ? symbols.lookup<StateOp>(read.getState()) : nullptr;
        if (state && holdsWeights(state) &&
            countOf(operand) > advantageOfGathering * moved + elementsOfLatency &&
            splitLike(op, rule, operand, dims, splitAlong(state.getSplitsAttr(), axis)))
          break;
      }
    }
  }

  /// An op that would all-reduce [..., positions, features] takes only its own positions instead.
  void seedSequence() {
    for (Operation *op : ops) {
      std::optional<FactorRule> rule = undecidedRule(op);
      if (!rule)
        continue;
      for (auto [operand, dims] : llvm::zip(op->getOperands(), rule->operands)) {
        int64_t dim = rankOf(operand) - 2;
        if (produced.lookup(operand) == pendingSum && dim > 0 && shapeOf(operand)[dim] >= devices &&
            splitLike(op, *rule, operand, dims,
                      split(dim, ceilDiv(shapeOf(operand)[dim], devices))))
          break;
      }
    }
  }

  void spread() {
    for (size_t known = 0; std::exchange(known, produced.size()) != produced.size();) {
      for (Operation *op : ops) {
        if (isa<YieldOp>(op))
          followCarried(cast<LoopOp>(op->getParentOp()));
        else if (std::optional<FactorRule> rule = undecidedRule(op))
          followOperands(op, *rule);
      }
      for (Operation *op : llvm::reverse(ops))
        if (std::optional<FactorRule> rule = undecidedRule(op))
          followUses(op, *rule);
    }
  }

  std::optional<FactorRule> undecidedRule(Operation *op) {
    if (op->getNumResults() == 0 || produced.contains(op->getResult(0)) ||
        isFree(op->getResult(0)) || constrains(op, axis))
      return std::nullopt;
    return factorsAlong(op, axis);
  }

  SplitAttr splitOf(Value value) {
    auto broadcast = value.getDefiningOp<BroadcastOp>();
    if (!broadcast)
      return dyn_cast_or_null<SplitAttr>(produced.lookup(value));
    SplitAttr inner = splitOf(broadcast.getInput());
    return inner ? split(broadcast.getDims()[inner.getDim()], inner.getTile(), inner.getRuns())
                 : inner;
  }

  SplitAttr splitWantedOf(Value value) {
    for (OpOperand &use : value.getUses()) {
      Attribute layout = wanted.lookup(&use);
      if (auto broadcast = dyn_cast<BroadcastOp>(use.getOwner()))
        if (SplitAttr outer = splitWantedOf(broadcast))
          layout = layoutBeforeBroadcast(broadcast, outer);
      if (isa_and_nonnull<SplitAttr>(layout))
        return cast<SplitAttr>(layout);
    }
    return {};
  }

  SplitAttr split(int64_t dim, int64_t tile, int64_t runs = 1) const {
    return SplitAttr::get(axis.getContext(), axis, dim, tile, runs);
  }

  void followOperands(Operation *op, const FactorRule &rule) {
    // Each micro-batch takes its own part of the sum for the whole.
    if (isa<PerMicroBatchOp>(op) && produced.lookup(op->getOperand(0)) == pendingSum) {
      wanted[&op->getOpOperand(0)] = pendingSum;
      produced[op->getResult(0)] = whole;
      return;
    }
    if (isa<ScanOp>(op))
      return splitStrands(op, rule);
    // If a layer's input is split otherwise than its weight, the input moves.
    if (axis == tensorAxis && isa<DotOp>(op) && op->getOperand(1).getDefiningOp<ReadOp>() &&
        splitLike(op, rule, op->getOperand(1), rule.operands[1], splitOf(op->getOperand(1))))
      return;
    // A few queries go to their cache of keys.
    if (auto attention = dyn_cast<AttentionOp>(op);
        attention && countOf(attention.getK()) > countOf(attention.getQ()) &&
        splitLike(op, rule, attention.getK(), rule.operands[1], splitOf(attention.getK())))
      return;
    for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands))
      if (splitLike(op, rule, operand, dims, splitOf(operand)))
        return;
    if (followsSequence && op->getNumOperands() > 0)
      if (SplitAttr before = splitOf(op->getOperand(0)))
        if (SplitAttr after = carried(op, before, op->getOperand(0), op->getResult(0)))
          return carry(op, before, after);
    if (followsData && isa<AllGatherOp, ReduceScatterOp>(op))
      if (SplitAttr after = acrossParts(op))
        return carry(op, splitOf(op->getOperand(0)), after);
    if (sumCanWait(op, rule)) {
      for (unsigned operand : rule.linear)
        wanted[&op->getOpOperand(operand)] = pendingSum;
      produced[op->getResult(0)] = pendingSum;
    }
  }

  /// A body may hold strands of work that never meet. Each has a factor of its own for the batch.
  void splitStrands(Operation *op, FactorRule rule) {
    for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands)) {
      SplitAttr example = splitOf(operand);
      if (!splitLike(op, rule, operand, dims, example))
        continue;
      // No tensor is split twice, so the other factors of this strand are out.
      int64_t chosen = dims[example.getDim()];
      DenseSet<int64_t> taken;
      for (const Dims &factors : llvm::concat<Dims>(rule.operands, rule.results))
        if (llvm::is_contained(factors, chosen))
          taken.insert_range(factors);
      for (Dims &factors : llvm::concat<Dims>(rule.operands, rule.results))
        std::ranges::replace_if(
            factors, [&](int64_t x) { return taken.contains(x); }, FactorRule::none);
    }
  }

  void followUses(Operation *op, const FactorRule &rule) {
    for (auto [result, dims] : llvm::zip(op->getResults(), rule.results))
      if (splitLike(op, rule, result, dims, splitWantedOf(result)))
        return;
    if (followsSequence && op->getNumOperands() > 0)
      if (SplitAttr after = splitWantedOf(op->getResult(0)))
        if (SplitAttr before = carried(op, after, op->getResult(0), op->getOperand(0)))
          carry(op, before, after);
  }

  /// A sequence passes some ops that have no factor for it without a move: a reshape that merges it
  /// with the batch, and what cuts or pads its end. Returns its split in `to`, or null.
  SplitAttr carried(Operation *op, SplitAttr given, Value from, Value to) const {
    int64_t dim = given.getDim();
    if (isa<ReshapeOp>(op) && countOf(to) > 0) {
      int64_t outer = product(shapeOf(from).take_front(dim)) * given.getRuns();
      int64_t elements = given.getTile() * product(shapeOf(from).drop_front(dim + 1));
      for (auto [other, size] : llvm::enumerate(shapeOf(to))) {
        int64_t before = product(shapeOf(to).take_front(other));
        int64_t after = product(shapeOf(to).drop_front(other + 1));
        if (int64_t runs = outer / before;
            outer % before == 0 && runs < size && size % runs == 0 && elements % after == 0)
          return split(static_cast<int64_t>(other), elements / after, runs);
      }
      return {};
    }
    auto slice = dyn_cast<SliceOp>(op);
    auto pad = dyn_cast<PadOp>(op);
    bool keepsStart = slice ? slice.getStarts()[dim] == 0 && slice.getSteps()[dim] == 1
                            : pad && pad.getLow()[dim] == 0;
    if (!keepsStart || given.getRuns() > 1)
      return {};
    auto [shorter, longer] = std::minmax(shapeOf(from)[dim], shapeOf(to)[dim]);
    return shorter > given.getTile() && longer <= devices * given.getTile() ? given : SplitAttr();
  }

  /// Tokens that an earlier axis gathers for its experts stay divided, as a run from each device.
  SplitAttr acrossParts(Operation *collective) {
    SplitAttr given = splitOf(collective->getOperand(0));
    if (!given || given.getDim() != 0)
      return {};
    int64_t length = shapeOf(collective->getOperand(0))[0] / given.getRuns();
    int64_t size = shapeOf(collective->getResult(0))[0];
    return size % length == 0 ? split(0, given.getTile(), size / length) : SplitAttr();
  }

  void carry(Operation *op, SplitAttr before, SplitAttr after) {
    wanted[&op->getOpOperand(0)] = before;
    produced[op->getResult(0)] = after;
  }

  /// Splits the factor that gives `value` the layout `example`, if there is one.
  bool splitLike(Operation *op, const FactorRule &rule, Value value, ArrayRef<int64_t> factors,
                 SplitAttr example) {
    int64_t factor = example ? factors[example.getDim()] : FactorRule::none;
    if (factor == FactorRule::none || countOf(value) == 0)
      return false;
    const FactorRule::Factor &chosen = rule.factors[factor];
    int64_t unit = shapeOf(value)[example.getDim()] / chosen.size;
    if (example.getTile() % unit != 0 || chosen.size % example.getRuns() != 0)
      return false;

    auto layoutOf = [&](Value other, ArrayRef<int64_t> dims, Attribute otherwise) -> Attribute {
      std::optional<int64_t> dim = dimOfFactor(dims, factor);
      return dim ? split(*dim, example.getTile() / unit * (shapeOf(other)[*dim] / chosen.size),
                         example.getRuns())
                 : otherwise;
    };
    Attribute lacking = whole;
    if (chosen.reduction)
      lacking = PendingAttr::get(axis.getContext(), axis, *chosen.reduction);
    for (auto [operand, dims] : llvm::zip(op->getOpOperands(), rule.operands)) {
      Attribute otherwise = rule.accumulator == operand.getOperandNumber() ? lacking : whole;
      wanted[&operand] = layoutOf(operand.get(), dims, wanted.lookup_or(&operand, otherwise));
    }
    for (auto [result, dims] : llvm::zip(op->getResults(), rule.results))
      produced[result] = layoutOf(result, dims, produced.lookup_or(result, lacking));
    return true;
  }

  /// A loop's running total that nothing else looks at.
  static bool isRunningTotal(Value value, Operation *user) {
    auto carried = dyn_cast<BlockArgument>(value);
    return carried && isa<LoopOp>(carried.getOwner()->getParentOp()) && value.hasOneUse() &&
           carried.getOwner()->getTerminator()->getOperand(carried.getArgNumber()) ==
               user->getResult(0);
  }

  /// Whether the op is a sum to which another pending one is added next. One device can then bring
  /// in a whole term, such as a residual, and a single reduction serves all.
  bool precedesPendingTerm(Operation *op) {
    if (axis != tensorAxis || !isa<arith::AddFOp>(op) || !op->hasOneUse())
      return false;
    Operation *next = *op->user_begin();
    return isa<arith::AddFOp>(next) && llvm::any_of(next->getOperands(), [&](Value term) {
             return produced.lookup(term) == pendingSum;
           });
  }

  /// Whether reducing the op's result costs no more than reducing its operands.
  bool sumCanWait(Operation *op, const FactorRule &rule) {
    int64_t pendingCount = 0;
    for (unsigned index : rule.linear) {
      Value operand = op->getOperand(index);
      // A single number may come of another total, which no micro-batch can wait for.
      bool joinsFreely = rankOf(operand) == 0 && axis != microAxis;
      if (produced.lookup(operand) == pendingSum && operand.hasOneUse())
        pendingCount += countOf(operand);
      else if (!joinsFreely && splatOf(operand) != 0.0 && !isRunningTotal(operand, op) &&
               !precedesPendingTerm(op))
        return false;
    }
    // It may grow a little, as a gradient does that is padded for its shards.
    return pendingCount > 0 && countOf(op->getResult(0)) <= pendingCount + pendingCount / 20;
  }

  void followCarried(LoopOp loop) {
    for (auto [init, carried, yielded, result] :
         llvm::zip(loop->getOpOperands(), loop.getBody()->getArguments(),
                   loop.getBody()->getTerminator()->getOpOperands(), loop.getResults()))
      if (Attribute layout = produced.lookup(yielded.get())) {
        wanted[&init] = layout;
        wanted[&yielded] = layout;
        produced[carried] = layout;
        produced[result] = layout;
      }
  }

  void record(Operation *op) {
    SmallVector<Attribute> layouts;
    for (OpOperand &operand : op->getOpOperands())
      layouts.push_back(orWhole(wanted.lookup(&operand)));
    for (Value result : op->getResults())
      layouts.push_back(orWhole(produced.lookup(result)));
    if (llvm::any_of(layouts, [&](Attribute layout) { return layout != whole; }))
      op->setAttr(attr::layouts, ArrayAttr::get(axis.getContext(), layouts));
  }

  func::FuncOp function;
  StringAttr axis;
  Attribute whole, pendingSum;
  int64_t devices;
  bool followsSequence = false, followsData = true;
  SmallVector<Operation *> ops;
  DenseMap<Value, Attribute> produced;
  DenseMap<OpOperand *, Attribute> wanted;
};

struct PropagateShardings : impl::PropagateShardingsBase<PropagateShardings> {
  using Base::Base;

  void runOnOperation() override {
    propagateShardings(mainFunction(getOperation()), StringAttr::get(&getContext(), axis),
                       sequence);
  }
};

} // namespace

void propagateShardings(func::FuncOp function, StringAttr axis, bool splitsSequence) {
  Propagation(function, axis).run(splitsSequence);
}

} // namespace acc
