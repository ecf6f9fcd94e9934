#include "../Rewriting.h"
#include "Cuts.h"
#include "Placement.h"

namespace acc {

#define GEN_PASS_DEF_ASSIGNSTAGES
#include "acc/Passes/Passes.h.inc"

namespace {

/// The ops of the forward pass that depend on a weight. Every stage can compute the others.
class ForwardPass {
public:
  explicit ForwardPass(func::FuncOp function) : symbols(function->getParentOp()) {
    DenseSet<StringRef> written;
    for (WriteOp write : function.getOps<WriteOp>())
      written.insert(write.getState());
    DenseSet<Operation *> afterData, afterBackward;
    for (Operation &op : function.front()) {
      auto follows = [&](auto &ops) {
        return llvm::any_of(op.getOperands(),
                            [&](Value x) { return ops.contains(x.getDefiningOp()); });
      };
      if (isa<BackwardOp>(op) || follows(afterBackward))
        afterBackward.insert(&op);
      if (follows(afterData) || llvm::any_of(op.getOperands(), llvm::IsaPred<BlockArgument>))
        afterData.insert(&op);
      if (op.getNumResults() == 0 || afterBackward.contains(&op))
        continue;
      StateOp state = stateOf(&op);
      if (state ? needsOneStage(state, written) : follows(weightOps) || follows(layerOps))
        (afterData.contains(&op) ? layerOps : weightOps).insert(&op);
    }
  }

  /// The state that the op reads, or null.
  StateOp stateOf(Operation *op) const {
    auto read = dyn_cast<ReadOp>(op);
    return read ? symbols.lookup<StateOp>(read.getState()) : nullptr;
  }

  /// Whether the op is a product with a weight, or looks something up in one.
  bool isLayer(Operation *op) const {
    return isa<DotOp, RoutedDotOp, ConvolutionOp, GatherOp, ScanOp>(op) &&
           llvm::any_of(op->getOperands(),
                        [&](Value x) { return weightOps.contains(x.getDefiningOp()); });
  }

  /// Those that depend on the data too, and those that only read and prepare weights.
  SetVector<Operation *> layerOps, weightOps;

private:
  static bool needsOneStage(StateOp state, const DenseSet<StringRef> &written) {
    return stageOf(state) || holdsWeights(state) ||
           (state.getKind() == StateKind::Buffer && written.contains(state.getSymName()));
  }

  SymbolTable symbols;
};

class Assigner {
public:
  explicit Assigner(func::FuncOp function) : function(function), forward(function) {}

  int64_t layers() const {
    return llvm::count_if(forward.layerOps, [&](Operation *op) { return forward.isLayer(op); });
  }

  /// The weights in use that have a stage, or that lack one.
  bool anyWeight(bool isPlaced) const {
    return llvm::any_of(forward.weightOps, [&](Operation *op) {
      StateOp state = forward.stateOf(op);
      return state && stageOf(state).has_value() == isPlaced;
    });
  }

  /// Places the ops by cost, and each weight that has no stage with its first use.
  void cut(int64_t count, int64_t elementFlops) {
    ArrayRef<Operation *> ops = forward.layerOps.getArrayRef();
    DenseSet<Value> active = findActiveValues(function);
    SmallVector<int64_t> widths = findWidths();
    SmallVector<Cut> candidates;
    std::optional<Cut> narrowest;
    double cost = 0;
    for (auto [position, op] : llvm::enumerate(ops)) {
      // Of equal places the last is best: it leaves a product its bias and its activation.
      if (narrowest && widths[position] <= narrowest->bytes)
        narrowest = {position, cost, widths[position]};
      if (forward.isLayer(op)) {
        if (narrowest)
          candidates.push_back(*narrowest);
        narrowest = Cut{.bytes = INT64_MAX};
      }
      cost += costOf(op, elementFlops) * (active.contains(op->getResult(0)) ? 3 : 1);
    }
    SmallVector<Cut> cuts = chooseCuts(candidates, cost, count);
    for (auto [position, op] : llvm::enumerate(ops))
      stages[op] = llvm::count_if(cuts, [&](const Cut &cut) { return cut.position <= position; });

    for (Operation *op : llvm::reverse(forward.weightOps)) {
      for (Operation *user : op->getUsers())
        if (std::optional<int64_t> wanted = stageOfOp(user))
          stages[op] = std::min(*wanted, stageOfOp(op).value_or(*wanted));
      if (StateOp state = forward.stateOf(op); state && stageOfOp(op) && !stageOf(state))
        setStage(state, stages[op]);
    }
  }

  /// Places each op with its weights, or else with its latest operand.
  void followWeights() {
    stages.clear();
    // A table that is tied to the last layer is lent to it, as `cut` has it.
    DenseSet<Operation *> tables;
    for (Operation *op : forward.weightOps) {
      StateOp state = forward.stateOf(op);
      Operation *source = state ? nullptr : latestSource(op, forward.weightOps);
      if (std::optional<int64_t> stage = state ? stageOf(state) : stageOfOp(source))
        stages[op] = *stage;
      if (tables.contains(source) || llvm::any_of(op->getUsers(), llvm::IsaPred<GatherOp>))
        tables.insert(op);
    }
    for (Operation *op : forward.layerOps) {
      Operation *weight = latestSource(op, forward.weightOps);
      Operation *data = latestSource(op, forward.layerOps);
      bool borrows = data && tables.contains(weight) && stageOfOp(weight) < stageOfOp(data);
      if (std::optional<int64_t> stage = stageOfOp(weight && !borrows ? weight : data))
        stages[op] = *stage;
    }
    for (Operation *op : llvm::reverse(forward.layerOps))
      sinkToUsers(op);
  }

  void markCrossings() {
    for (Operation *op : collect<Operation *>(function))
      if (std::optional<int64_t> stage = stageOfOp(op); stage && !isa<BroadcastOp>(op))
        for (OpOperand &operand : op->getOpOperands())
          operand.set(bring(operand.get(), *stage, op));
    eraseDeadOps(function);
  }

private:
  std::optional<int64_t> stageOfOp(Operation *op) const {
    auto found = stages.find(op);
    return found != stages.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Of the placed ops among `ops` that make an operand, the last; or null.
  Operation *latestSource(Operation *op, const SetVector<Operation *> &ops) const {
    Operation *latest = nullptr;
    for (Value operand : op->getOperands())
      if (Operation *source = operand.getDefiningOp();
          ops.contains(source) && stageOfOp(source) && (!latest || latest->isBeforeInBlock(source)))
        latest = source;
    return latest;
  }

  /// For each op, the bytes that are made before it and needed from it on.
  SmallVector<int64_t> findWidths() const {
    SmallVector<int64_t> widths(forward.layerOps.size());
    DenseSet<Value> live;
    int64_t bytes = 0;
    for (size_t position = widths.size(); position-- > 0;) {
      Operation *op = forward.layerOps[position];
      for (Value result : op->getResults())
        bytes -= live.erase(result) ? bytesOf(result) : 0;
      for (Value operand : llvm::map_range(op->getOperands(), beforeBroadcasts))
        if (forward.layerOps.contains(operand.getDefiningOp()) && live.insert(operand).second)
          bytes += bytesOf(operand);
      widths[position] = bytes;
    }
    return widths;
  }

  /// Moves an op without weights to the stage of all its users, if its operands go there anyway.
  void sinkToUsers(Operation *op) {
    std::optional<int64_t> wanted = op->use_empty() ? std::nullopt : stageOfOp(*op->user_begin());
    auto isThere = [&](Operation *other) { return stageOfOp(other) == wanted; };
    auto goesThere = [&](Value x) {
      return !stageOfOp(x.getDefiningOp()) || llvm::any_of(x.getUsers(), isThere);
    };
    if (wanted && !latestSource(op, forward.weightOps) && llvm::all_of(op->getUsers(), isThere) &&
        llvm::all_of(op->getOperands(), goesThere))
      stages[op] = *wanted;
  }

  /// A value goes on from the last stage that had it, so that its gradients add up on the way back.
  Value bring(Value value, int64_t stage, Operation *user) {
    std::optional<int64_t> home = stageOfOp(value.getDefiningOp());
    if (auto broadcast = value.getDefiningOp<BroadcastOp>(); broadcast && home) {
      Value input = bring(broadcast.getInput(), stage, user);
      if (input == broadcast.getInput())
        return value;
      return Builder(user).remake(broadcast, input, value.getType())->getResult(0);
    }
    if (!home || *home == stage)
      return value;
    std::map<int64_t, Value> &known = copies[value];
    known.try_emplace(*home, value);
    if (!known.contains(stage)) {
      auto [source, copy] =
          *(stage > *home ? std::prev(known.lower_bound(stage)) : known.find(*home));
      Builder b(user);
      known[stage] = ToStageOp::create(b, value.getLoc(), copy, source, stage);
    }
    return known[stage];
  }

  func::FuncOp function;
  ForwardPass forward;
  DenseMap<Operation *, int64_t> stages;
  DenseMap<Value, std::map<int64_t, Value>> copies;
};

struct AssignStages : impl::AssignStagesBase<AssignStages> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    Assigner assigner(function);
    bool follows = !choose || assigner.anyWeight(/*isPlaced=*/true);
    if (choose && assigner.anyWeight(/*isPlaced=*/false)) {
      int64_t layers = assigner.layers();
      if (layers < stages && !follows && failed(reportFewLayers(layers)))
        return signalPassFailure();
      // More stages wait less, but send more. Each should keep a transformer block's layers.
      constexpr int64_t layersInBlock = 4;
      int64_t rounds = interleaved ? std::clamp<int64_t>(layers / stages / layersInBlock, 2, 4) : 1;
      assigner.cut(std::clamp<int64_t>(layers, 1, stages * rounds), elementFlops);
    }
    if (follows)
      assigner.followWeights();
    assigner.markCrossings();
    if (choose && !partial)
      placeUnusedWeights();
  }

  /// A script goes on all the same, since its next model may have more.
  LogicalResult reportFewLayers(int64_t layers) {
    Location nowhere = UnknownLoc::get(&getContext());
    std::string numbers = "the model has " + std::to_string(layers) +
                          " layers with weights, too few for a pipeline of " +
                          std::to_string(stages) + " stages";
    if (!partial)
      return emitError(nowhere) << numbers << "; use fewer along pp, and more along dp or fsdp";
    if (layers > 0)
      emitRemark(nowhere) << numbers << ", so some stay idle";
    return success();
  }

  void placeUnusedWeights() {
    for (StateOp state : getOperation().getOps<StateOp>())
      if (!stageOf(state) && holdsWeights(state))
        setStage(state, stages - 1);
  }
};

} // namespace
} // namespace acc
