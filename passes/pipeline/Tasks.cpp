#include "Tasks.h"
#include "Cuts.h"

namespace acc {

namespace {

/// A micro-batch sweeps forward over the stages, and back, and so on. A *visit* is a step of that.
class Visits {
public:
  Visits(LoopOp loop, const Placement &placement) : body(*loop.getBody()), placement(placement) {
    for (Operation &op : body)
      if (std::optional<int64_t> stage = stageOf(&op);
          stage && placement.runs(&op, placement.deviceOf(*stage))) {
        ops.push_back(&op);
        lastStage = std::max(lastStage, *stage);
      }
    for (Operation *op : ops)
      visits[op] = earliestVisit(op);
    delayWhatStays();
  }

  std::optional<int64_t> stageOf(Operation *op) const {
    return op->getNumResults() > 0 ? placement.stageOf(op->getResult(0)) : std::nullopt;
  }

  /// The operands that ops with a stage make in the loop, also those behind a broadcast.
  SmallVector<Value> inputsOf(Operation *op) const {
    return llvm::filter_to_vector(llvm::map_range(op->getOperands(), beforeBroadcasts),
                                  [&](Value x) { return visits.contains(x.getDefiningOp()); });
  }

  Block &body;
  const Placement &placement;
  SmallVector<Operation *> ops;
  DenseMap<Operation *, int64_t> visits;
  int64_t lastStage = 1;

private:
  int64_t earliestVisit(Operation *op) const {
    int64_t visit = 0;
    for (Value input : inputsOf(op))
      visit = std::max(visit, visits.lookup(input.getDefiningOp()));
    while (lastStage - std::abs(visit % (2 * lastStage) - lastStage) != stageOf(op))
      ++visit;
    return visit;
  }

  /// What follows the last value that a visit hands on is for the stage's next visit, as are the
  /// weights that the backward pass gathers.
  void delayWhatStays() {
    DenseMap<int64_t, Operation *> lastHandedOn;
    std::map<int64_t, std::set<int64_t>> ofStage;
    for (Operation *op : ops) {
      ofStage[*stageOf(op)].insert(visits[op]);
      for (Value input : inputsOf(op))
        if (Operation *source = input.getDefiningOp(); stageOf(source) != stageOf(op))
          if (Operation *&last = lastHandedOn[visits[source]];
              !last || last->isBeforeInBlock(source))
            last = source;
    }
    for (Operation *op : ops) {
      Operation *last = lastHandedOn.lookup(visits[op]);
      const std::set<int64_t> &own = ofStage[*stageOf(op)];
      auto next = own.upper_bound(visits[op]);
      bool stays = next != own.end() && (!last || last->isBeforeInBlock(op));
      visits[op] = std::max(stays ? *next : visits[op], earliestVisit(op));
    }
  }
};

/// The products that lead to nothing but totals, and what follows them.
DenseSet<Operation *> findWeightGradients(const Visits &all) {
  DenseSet<Operation *> awaited, found;
  DenseSet<int64_t> handingOn;
  for (Operation *op : llvm::reverse(all.ops))
    for (Value input : all.inputsOf(op)) {
      Operation *source = input.getDefiningOp();
      bool leaves = all.visits.lookup(source) != all.visits.lookup(op);
      if (leaves || isProduct(op) || awaited.contains(op))
        awaited.insert(source);
      if (leaves)
        handingOn.insert(all.visits.lookup(source));
    }
  for (Operation *op : all.ops)
    if (int64_t visit = all.visits.lookup(op);
        !awaited.contains(op) && visit >= all.lastStage && handingOn.contains(visit) &&
        (isProduct(op) || llvm::any_of(all.inputsOf(op),
                                       [&](Value x) { return found.contains(x.getDefiningOp()); })))
      found.insert(op);
  return found;
}

} // namespace

TaskGraph::TaskGraph(LoopOp loop, const Placement &placement, bool separatesWeights,
                     int64_t elementFlops) {
  Visits all(loop, placement);
  DenseSet<Operation *> late =
      separatesWeights ? findWeightGradients(all) : DenseSet<Operation *>();
  std::map<std::pair<int64_t, bool>, Task> ordered;
  for (Operation *op : all.ops) {
    int64_t visit = all.visits[op];
    Task &task = ordered[{visit, late.contains(op)}];
    task.kind = late.contains(op)        ? Task::WeightGradients
                : visit <= all.lastStage ? Task::Forward
                                         : Task::Backward;
    task.stage = *all.stageOf(op);
    task.device = placement.deviceOf(task.stage);
    task.ops.push_back(op);
    task.cost += costOf(op, elementFlops);
  }
  llvm::move(llvm::make_second_range(ordered), std::back_inserter(tasks));

  DenseMap<Operation *, size_t> owners;
  std::map<std::pair<size_t, int64_t>, size_t> numbers;
  for (auto [index, task] : llvm::enumerate(tasks))
    for (Operation *op : task.ops) {
      owners[op] = index;
      for (Value input : all.inputsOf(op)) {
        size_t sender = owners.at(input.getDefiningOp());
        if (tasks[sender].device == task.device)
          continue;
        auto [entry, isNew] = numbers.try_emplace({sender, task.device}, handovers.size());
        if (isNew)
          handovers.push_back({sender, index});
        handovers[entry->second].values.insert(input);
      }
    }
}

} // namespace acc
