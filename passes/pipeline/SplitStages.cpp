#include "../shard/Sharding.h"
#include "Placement.h"

namespace acc {

#define GEN_PASS_DEF_SPLITSTAGES
#include "acc/Passes/Passes.h.inc"

namespace {

/// Writes the function of one stage.
class StageWriter {
public:
  StageWriter(const Placement &placement, func::FuncOp whole, int64_t stage)
      : placement(placement), whole(whole), stage(stage), b(whole.getLoc(), whole.getContext()) {}

  func::FuncOp run() {
    func::FuncOp function = whole.cloneWithoutRegions();
    b.setInsertionPointToStart(function.addEntryBlock());
    for (auto [old, input] : llvm::zip(whole.getArguments(), function.getArguments())) {
      input.setLoc(old.getLoc());
      copies.map(old, input);
    }
    copyBlock(whole.front());

    SmallVector<Value> results;
    SmallVector<Attribute> descriptions;
    for (unsigned index : placement.resultsOf(stage)) {
      results.push_back(copies.lookup(returnOf(whole).getOperand(index)));
      descriptions.push_back(whole.getResultAttrDict(index));
    }
    func::ReturnOp::create(b, results);
    refreshType(function);
    function.setAllResultAttrs(descriptions);
    return function;
  }

private:
  void send(int64_t peer, ArrayRef<Value> values) {
    if (values.empty())
      return;
    auto own = llvm::map_to_vector(values, [&](Value x) { return copies.lookup(x); });
    after = {SendOp::create(b, values.front().getLoc(), tokenType(), peer, own, after)};
  }

  void receive(int64_t peer, ArrayRef<Value> values) {
    if (values.empty())
      return;
    auto op = ReceiveOp::create(b, values.front().getLoc(), tokenType(),
                                ValueRange(values).getTypes(), peer, after);
    copies.map(values, op.getValues());
    after = {op.getToken()};
  }

  Type tokenType() { return RankedTensorType::get({0}, b.getI1Type()); }

  void copy(Operation *op) {
    if (!placement.runs(op, stage))
      return;
    if (auto crossing = dyn_cast<ToStageOp>(op))
      copies.map(crossing.getResult(), copies.lookup(crossing.getInput()));
    else
      b.clone(*op, copies);
  }

  /// Without its terminator.
  void copyBlock(Block &block) {
    for (Operation &op : block) {
      for (const auto &[route, values] : placement.before(&op)) {
        if (route.first == stage)
          send(route.second, values.getArrayRef());
        else if (route.second == stage)
          receive(route.first, values.getArrayRef());
      }
      if (auto loop = dyn_cast<LoopOp>(op))
        copyLoop(loop);
      else
        copy(&op);
    }
  }

  LoopOp beginLoop(Location location, int64_t count, ValueRange inits) {
    auto loop = LoopOp::create(b, location, inits.getTypes(), count, inits);
    b.createBlock(&loop.getRegion(), {}, inits.getTypes(),
                  SmallVector<Location>(inits.size(), location));
    return loop;
  }

  /// The copies of the carried values' counterparts among `values`.
  SmallVector<Value> copiesOf(ValueRange values, ArrayRef<unsigned> carried) {
    return llvm::map_to_vector(carried,
                               [&](unsigned index) { return copies.lookup(values[index]); });
  }

  void mapCarried(ValueRange values, ArrayRef<unsigned> carried, ValueRange to) {
    for (auto [index, value] : llvm::zip(carried, to))
      copies.map(values[index], value);
  }

  void copyLoop(LoopOp old) {
    std::optional<Messages> relays = placement.relaysIn(old);
    if (!relays && stage == 0)
      emitRemark(UnknownLoc::get(b.getContext()))
          << "a micro-batch passes through the stages more than once, so they take turns instead "
             "of working at the same time";
    auto involves = [&](const auto &message) {
      return message.first.first == stage || message.first.second == stage;
    };
    bool talks =
        relays ? llvm::any_of(*relays, involves) : llvm::any_of(*old.getBody(), [&](Operation &op) {
          return llvm::any_of(placement.before(&op), involves);
        });
    if (!talks && !placement.runs(old, stage))
      return;

    // The first carried value counts the turns.
    SmallVector<unsigned> totals;
    for (OpResult result : old.getResults().drop_front())
      if (placement.carries(result, stage))
        totals.push_back(result.getResultNumber());
    SmallVector<Value> values = copiesOf(old.getInits(), totals);
    values.insert(values.begin(), b.integer(0));
    LoopOp loop = beginLoop(old.getLoc(), static_cast<int64_t>(old.getCount()), values);
    Value turn = loop.getBody()->getArgument(0);
    copies.map(old.getBody()->getArgument(0), turn);
    mapCarried(old.getBody()->getArguments(), totals, loop.getBody()->getArguments().drop_front());

    if (relays && talks) {
      loop->setAttr(attr::lead, b.getI64IntegerAttr(leadOf(*relays, old)));
      values = copyInHalves(old, *relays, totals);
    } else {
      copyBlock(*old.getBody());
      values = copiesOf(old.getBody()->getTerminator()->getOperands(), totals);
    }
    values.insert(values.begin(), b(turn) + 1.0);
    YieldOp::create(b, values);
    b.setInsertionPointAfter(loop);
    mapCarried(old.getResults(), totals, loop.getResults().drop_front());
    if (talks)
      after = {loop.getResult(0)};
  }

  /// One turn for each later stage that answers.
  int64_t leadOf(const Messages &relays, LoopOp loop) const {
    int64_t lead = 0;
    while (relays.contains({stage + lead + 1, stage + lead}))
      ++lead;
    return std::min(lead, static_cast<int64_t>(loop.getCount()) - 1);
  }

  /// Returns the new totals.
  SmallVector<Value> copyInHalves(LoopOp old, Messages &relays, ArrayRef<unsigned> totals) {
    Block &body = *old.getBody();
    auto passing = [&](int64_t from, int64_t to) {
      auto found = relays.find({from, to});
      return found != relays.end() ? found->second.getArrayRef() : ArrayRef<Value>();
    };
    ArrayRef<Value> onward = passing(stage, stage + 1);
    ArrayRef<Value> answer = passing(stage + 1, stage);

    // The first half ends with the last value that goes on, and has nothing that needs the answer.
    DenseSet<Value> late(llvm::from_range, answer);
    late.insert_range(body.getArguments().drop_front());
    DenseSet<Value> unmade(llvm::from_range, onward);
    SmallVector<Operation *> second;
    receive(stage - 1, passing(stage - 1, stage));
    for (Operation &op : body.without_terminator()) {
      if (unmade.empty() ||
          llvm::any_of(op.getOperands(), [&](Value x) { return late.contains(x); })) {
        second.push_back(&op);
        late.insert_range(op.getResults());
      } else {
        copy(&op);
        for (Value result : op.getResults())
          unmade.erase(result);
      }
    }
    send(stage + 1, onward);

    LoopOp inner;
    if (!answer.empty()) {
      inner = beginLoop(old.getLoc(), 1, copiesOf(body.getArguments(), totals));
      mapCarried(body.getArguments(), totals, inner.getBody()->getArguments());
    }
    receive(stage + 1, answer);
    for (Operation *op : second)
      copy(op);
    send(stage - 1, passing(stage, stage - 1));
    SmallVector<Value> values = copiesOf(body.getTerminator()->getOperands(), totals);
    if (!inner)
      return values;
    YieldOp::create(b, values);
    b.setInsertionPointAfter(inner);
    return llvm::to_vector_of<Value>(inner.getResults());
  }

  const Placement &placement;
  func::FuncOp whole;
  int64_t stage;
  Builder b;
  IRMapping copies;
  /// What the next transfer must follow.
  SmallVector<Value, 1> after;
};

struct SplitStages : impl::SplitStagesBase<SplitStages> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    func::FuncOp function = mainFunction(module);
    declareAxis(module, StringAttr::get(&getContext(), pipelineAxis), stages);
    Placement placement(module, stages);
    SmallVector<ModuleOp> parts;
    for (int64_t stage = 0; stage < stages; ++stage) {
      ModuleOp part = parts.emplace_back(module.cloneWithoutRegions());
      part.getBodyRegion().emplaceBlock();
      part.setSymName("stage" + std::to_string(stage));
      setStage(part, stage);
      for (StateOp state : module.getOps<StateOp>())
        part.push_back(state->clone());
      part.push_back(StageWriter(placement, function, stage).run());
      eraseDeadOps(part);
    }
    module.getBody()->clear();
    for (ModuleOp part : parts)
      module.push_back(part);
  }
};

} // namespace
} // namespace acc
