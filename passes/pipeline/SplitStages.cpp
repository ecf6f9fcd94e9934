#include "../shard/Sharding.h"
#include "Timetable.h"

namespace acc {

#define GEN_PASS_DEF_SPLITSTAGES
#include "acc/Passes/Passes.h.inc"

namespace {

/// A loop over micro-batches, as all devices together run it.
struct Pipelined {
  TaskGraph graph;
  std::vector<TaskRun> order;
};

/// Writes the function of one device.
class DeviceWriter {
public:
  DeviceWriter(const Placement &placement, const std::map<Operation *, Pipelined> &loops,
               func::FuncOp whole, int64_t device)
      : placement(placement), loops(loops), whole(whole), device(device),
        b(whole.getLoc(), whole.getContext()) {}

  func::FuncOp run() {
    func::FuncOp function = whole.cloneWithoutRegions();
    b.setInsertionPointToStart(function.addEntryBlock());
    for (auto [old, input] : llvm::zip(whole.getArguments(), function.getArguments())) {
      input.setLoc(old.getLoc());
      copies.map(old, input);
    }
    for (Operation &op : whole.front()) {
      for (const auto &[route, values] : placement.before(&op)) {
        if (route.first == device)
          send(route.second, values.getArrayRef());
        else if (route.second == device)
          receive(route.first, values.getArrayRef());
      }
      if (auto loop = dyn_cast<LoopOp>(op); loop && placement.runs(loop, device))
        copyLoop(loop);
      else if (placement.runs(&op, device))
        copy(&op);
    }

    SmallVector<Value> results;
    SmallVector<Attribute> descriptions;
    for (unsigned index : placement.resultsOf(device)) {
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
    auto own = llvm::map_to_vector(values, [&](Value x) { return copies.lookup(x); });
    after = {SendOp::create(b, values.front().getLoc(), tokenType(), peer, own, after)};
  }

  void receive(int64_t peer, ArrayRef<Value> values) {
    auto op = ReceiveOp::create(b, values.front().getLoc(), tokenType(),
                                ValueRange(values).getTypes(), peer, after);
    copies.map(values, op.getValues());
    after = {op.getToken()};
  }

  Type tokenType() { return RankedTensorType::get({0}, b.getI1Type()); }

  void copy(Operation *op) {
    for (Value operand : op->getOperands())
      copyOf(operand);
    if (auto crossing = dyn_cast<ToStageOp>(op))
      copies.map(crossing.getResult(), copies.lookup(crossing.getInput()));
    else
      b.clone(*op, copies);
  }

  /// In a loop, the first task that needs a value without a stage computes it.
  Value copyOf(Value value) {
    if (!copies.contains(value))
      copy(value.getDefiningOp());
    return copies.lookup(value);
  }

  LoopOp beginLoop(Location location, int64_t count, ValueRange inits) {
    auto loop = LoopOp::create(b, location, inits.getTypes(), count, inits);
    b.createBlock(&loop.getRegion(), {}, inits.getTypes(),
                  SmallVector<Location>(inits.size(), location));
    return loop;
  }

  void copyLoop(LoopOp old) {
    // The first carried value counts the turns.
    SmallVector<unsigned> totals;
    SmallVector<Value> values{b.integer(0)};
    for (OpResult result : old.getResults().drop_front())
      if (placement.carries(result, device)) {
        totals.push_back(result.getResultNumber());
        values.push_back(copies.lookup(old.getInits()[totals.back()]));
      }
    LoopOp loop = beginLoop(old.getLoc(), turnsOf(old), values);
    Value turn = loop.getBody()->getArgument(0);
    copies.map(old.getBody()->getArgument(0), turn);

    const Pipelined &plan = loops.at(old);
    SmallVector<LoopOp> nest{loop};
    auto mapTotals = [&](ValueRange carried) {
      for (auto [index, value] : llvm::zip(totals, carried))
        copies.map(old.getBody()->getArgument(index), value);
    };
    mapTotals(loop.getBody()->getArguments().drop_front());
    Numbers numbers;
    for (auto [index, task] : llvm::enumerate(plan.graph.tasks)) {
      if (task.device != device)
        continue;
      if (!numbers.ofTasks.empty()) {
        ValueRange carried = nest.back().getBody()->getArguments().take_back(totals.size());
        LoopOp inner = nest.emplace_back(beginLoop(old.getLoc(), 1, carried));
        inner->setAttr(attr::task, b.getUnitAttr());
        mapTotals(inner.getBody()->getArguments());
      }
      copyTask(plan.graph, index, numbers);
    }

    values = llvm::map_to_vector(totals, [&](unsigned index) {
      return copyOf(old.getBody()->getTerminator()->getOperand(index));
    });
    for (LoopOp inner : llvm::reverse(llvm::drop_begin(nest))) {
      YieldOp::create(b, values);
      b.setInsertionPointAfter(inner);
      values = llvm::to_vector_of<Value>(inner.getResults());
    }
    values.insert(values.begin(), numbers.ofTransfers.empty() ? b(turn) + 1.0 : turn);
    YieldOp::create(b, values);
    b.setInsertionPointAfter(loop);
    for (auto [index, total] : llvm::zip(totals, loop.getResults().drop_front()))
      copies.map(old.getResult(index), total);
    if (numbers.ofTransfers.empty())
      return;
    setTimetable(loop, timetable(plan, numbers));
    after = {loop.getResult(0)};
  }

  /// The device numbers its tasks and its transfers together, in the order of the body.
  struct Numbers {
    std::map<size_t, int64_t> ofTasks, ofTransfers;

    int64_t next() const { return std::ssize(ofTasks) + std::ssize(ofTransfers); }
  };

  void copyTask(const TaskGraph &graph, size_t task, Numbers &numbers) {
    for (auto [index, handover] : llvm::enumerate(graph.handovers))
      if (handover.receiver == task) {
        numbers.ofTransfers.emplace(index, numbers.next());
        receive(graph.tasks[handover.sender].device, handover.values.getArrayRef());
      }
    numbers.ofTasks.emplace(task, numbers.next());
    for (Operation *op : graph.tasks[task].ops)
      copy(op);
    for (auto [index, handover] : llvm::enumerate(graph.handovers))
      if (handover.sender == task) {
        numbers.ofTransfers.emplace(index, numbers.next());
        send(graph.tasks[handover.receiver].device, handover.values.getArrayRef());
      }
  }

  /// Both ends start a transfer where its sender stands in the order of all tasks. So they agree on
  /// the order of their transfers, and none can wait for a later one.
  SmallVector<TaskRun> timetable(const Pipelined &plan, const Numbers &numbers) const {
    SmallVector<TaskRun> entries, sending;
    for (TaskRun run : plan.order) {
      auto task = static_cast<size_t>(run.task);
      bool isOwn = numbers.ofTasks.contains(task);
      if (isOwn) {
        for (auto [handover, number] : numbers.ofTransfers)
          if (plan.graph.handovers[handover].receiver == task)
            entries.push_back({number, run.turn});
        entries.push_back({numbers.ofTasks.at(task), run.turn});
      }
      SmallVector<TaskRun> started;
      for (auto [handover, number] : numbers.ofTransfers)
        if (plan.graph.handovers[handover].sender == task)
          started.push_back({number, run.turn});
      entries.append(started);
      // A send has the next task's time to arrive.
      if (isOwn)
        entries.append(std::exchange(sending, started));
    }
    entries.append(sending);
    return entries;
  }

  const Placement &placement;
  const std::map<Operation *, Pipelined> &loops;
  func::FuncOp whole;
  int64_t device;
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
    std::map<Operation *, Pipelined> loops;
    for (LoopOp loop : function.getOps<LoopOp>()) {
      Pipelined plan{TaskGraph(loop, placement, schedule == "zero-bubble", elementFlops)};
      if (!plan.graph.handovers.empty())
        plan.order = planTimetable(plan.graph, stages, turnsOf(loop));
      loops.emplace(loop, std::move(plan));
    }

    SmallVector<ModuleOp> parts;
    for (int64_t device = 0; device < stages; ++device) {
      ModuleOp part = parts.emplace_back(module.cloneWithoutRegions());
      part.getBodyRegion().emplaceBlock();
      part.setSymName("stage" + std::to_string(device));
      setStage(part, device);
      for (StateOp state : module.getOps<StateOp>())
        part.push_back(state->clone());
      part.push_back(DeviceWriter(placement, loops, function, device).run());
      eraseDeadOps(part);
    }
    module.getBody()->clear();
    for (ModuleOp part : parts)
      module.push_back(part);
  }
};

} // namespace
} // namespace acc
