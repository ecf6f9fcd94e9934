// The kernel that reduces rows, and on its way perhaps chunks of columns.

#include "Skeleton.h"

#include "llvm/Support/SaveAndRestore.h"

namespace acc::codegen {

namespace {

/// What is done in one pass over a row, and just before it. Numbers are those of results.
struct Pass {
  SmallVector<size_t> perRow, stored, partial;
  SmallVector<ReduceOp> reductions;
  /// What is the same along the row, and can be computed by now.
  SmallVector<Value> uniform;
};

class RowBuilder {
public:
  explicit RowBuilder(Frame &frame)
      : frame(frame), b(frame.b), elements(frame.elements), grid(*frame.grid),
        columns(static_cast<int64_t>(*frame.fusion.getColumns())),
        chunk(static_cast<int64_t>(frame.fusion.getChunk().value_or(1))),
        rows(countOf((*frame.fusion.getBody()->getOps<ReduceOp>().begin()).getInput()) / columns),
        run(columns, frame.widest), partial(frame.resultsWhere(isPartial)) {}

  void build() {
    planPasses();
    grid.launchOverRows(rows / chunk, run.vectors, rows * columns, /*carriesColumns=*/chunk > 1);
    if (run.leftOver == 0)
      for (const Grid::Slot &slot : grid.slotsInRow(run.vectors))
        slots.push_back({run.vectorAt(frame.indexer.atom(slot.vector, run.vectors)), slot.isReal});
    elements.loop(grid.share(rows / chunk), rows / chunk, [&](const Index &number) {
      if (slots.empty())
        streamChunk(number);
      else
        holdChunk(number);
    });
  }

private:
  /// One of the vectors that this worker holds of every row. `isReal` is null if all workers' are.
  struct Slot {
    Index column;
    Value isReal;
  };

  void planPasses() {
    Block &body = *frame.fusion.getBody();
    DenseMap<Value, int64_t> phases = phasesOf(frame.fusion);
    auto passAt = [&](int64_t phase) -> Pass & {
      passes.resize(std::max<size_t>(passes.size(), phase + 1));
      return passes[phase];
    };
    for (auto [i, result] : llvm::enumerate(frame.results)) {
      Pass &pass = passAt(phases.lookup(result));
      (isPartial(result)         ? pass.partial
       : countOf(result) == rows ? pass.perRow
                                 : pass.stored)
          .push_back(i);
    }
    for (ReduceOp reduce : body.getOps<ReduceOp>())
      if (!isPartial(reduce))
        passAt(phases.lookup(reduce) - 1).reductions.push_back(reduce);
    for (BroadcastOp broadcast : body.getOps<BroadcastOp>())
      if (countOf(broadcast.getInput()) == rows)
        passAt(phases.lookup(broadcast)).uniform.push_back(broadcast.getInput());
  }

  ReduceOp reductionOf(size_t result) const {
    return frame.results[result].getDefiningOp<ReduceOp>();
  }

  /// `makePass` returns this worker's share of each reduction.
  void workOnRow(const Index &row, function_ref<SmallVector<Value>(const Pass &)> makePass) {
    for (const Pass &pass : passes) {
      for (Value value : pass.uniform)
        elements.at(value, row);
      if (!pass.perRow.empty())
        frame.storeResults(pass.perRow, row, grid.leadsRow());
      if (pass.stored.empty() && pass.partial.empty() && pass.reductions.empty())
        continue;
      SmallVector<Value> totals = makePass(pass);
      for (auto [reduce, total] : llvm::zip(pass.reductions, totals))
        elements.setRowValue(ReduceOp(reduce), grid.acrossRow(ReduceOp(reduce).getKind(), total));
    }
  }

  /// Each pass is a loop that reads the row again, and the columns add up in their results' memory.
  void streamChunk(const Index &number) {
    auto storePartial = [&](size_t i, const Index &column, Value total) {
      elements.store(frame.results[i], frame.outputs[i], number * columns + column, total);
    };
    if (!partial.empty())
      frame.passOverRow(run, [&](const Index &column) {
        for (size_t i : partial)
          storePartial(i, column, frame.identities(reductionOf(i), 1)[0]);
      });
    elements.loop(elements.all(chunk), chunk, [&](const Index &inChunk) {
      Index row = number * chunk + inChunk;
      workOnRow(row, [&](const Pass &pass) {
        auto visit = [&](const Index &column) {
          Index position = row * columns + column;
          for (size_t i : pass.partial) {
            Value total =
                elements.load(frame.results[i], frame.outputs[i], number * columns + column);
            storePartial(i, column, frame.accumulate(reductionOf(i), total, position)[0]);
          }
          frame.storeResults(pass.stored, position);
        };
        SmallVector<Value> totals = frame.passOverRow(run, visit, pass.reductions, row * columns);
        for (size_t i : pass.stored)
          if (!spacingOf(frame.fusion.getResult(i)))
            elements.bind(frame.results[i], frame.outputs[i]);
        return totals;
      });
    });
  }

  /// The row is read once, and it and the columns' totals stay in registers.
  void holdChunk(const Index &number) {
    SmallVector<Value> initial;
    for (size_t i : partial)
      initial.append(slots.size(), frame.identities(reductionOf(i), run.lanes)[0]);
    ValueRange totals = elements.loop(
        elements.all(chunk), chunk, initial, [&](const Index &inChunk, ValueRange running) {
          Index row = number * chunk + inChunk;
          SmallVector<Value> columnTotals(running);
          loadRow(row);
          workOnRow(row,
                    [&](const Pass &pass) { return passInRegisters(pass, row, columnTotals); });
          return columnTotals;
        });
    llvm::SaveAndRestore lanes(frame.indexer.lanes, run.lanes);
    auto total = totals.begin();
    for (size_t i : partial)
      for (const Slot &slot : slots)
        elements.when(slot.isReal, [&] {
          elements.store(frame.results[i], frame.outputs[i], number * columns + slot.column,
                         *total++);
        });
  }

  /// Starts the loads of all passes together, ahead of the first wait for the team.
  void loadRow(const Index &row) {
    Accesses accesses;
    for (Value result : frame.results)
      if (countOf(result) != rows || result.getDefiningOp<ReduceOp>())
        collectAccesses(result, llvm::IsaPred<BlockArgument>, accesses);
    llvm::SaveAndRestore lanes(frame.indexer.lanes, run.lanes);
    for (auto [input, divisor] : accesses)
      if (divisor == 1 && countOf(input) == rows * columns)
        for (const Slot &slot : slots)
          elements.at(input, row * columns + slot.column);
  }

  SmallVector<Value> passInRegisters(const Pass &pass, const Index &row,
                                     MutableArrayRef<Value> columnTotals) {
    llvm::SaveAndRestore lanes(frame.indexer.lanes, run.lanes);
    SmallVector<Value> totals = frame.identities(pass.reductions, run.lanes);
    for (auto [place, slot] : llvm::enumerate(slots)) {
      Index position = row * columns + slot.column;
      SmallVector<Value> next = frame.accumulate(pass.reductions, totals, position);
      for (auto [total, joined] : llvm::zip(totals, next))
        total = slot.isReal ? apply<arith::SelectOp>(b, slot.isReal, joined, total) : joined;
      for (size_t i : pass.partial) {
        Value &total =
            columnTotals[(llvm::find(partial, i) - partial.begin()) * slots.size() + place];
        total = frame.accumulate(reductionOf(i), total, position)[0];
      }
      frame.storeResults(pass.stored, position, slot.isReal);
    }
    for (auto [reduce, total] : llvm::zip(pass.reductions, totals))
      total = combineLanes(b, ReduceOp(reduce).getKind(), total);
    return totals;
  }

  Frame &frame;
  ImplicitLocOpBuilder &b;
  Elements &elements;
  Grid &grid;
  int64_t columns, chunk, rows;
  Run run;
  SmallVector<size_t> partial;
  std::vector<Pass> passes;
  SmallVector<Slot> slots;
};

} // namespace

void buildRows(Frame &frame) { RowBuilder(frame).build(); }

} // namespace acc::codegen
