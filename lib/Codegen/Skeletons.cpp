// The three loop nests that every generated kernel is one of: map, rows and scatter.

#include "Grid.h"
#include "Kernels.h"

#include "acc/IR/Fusion.h"

#include <bit>
#include <numeric>

namespace acc::codegen {

namespace {

/// A run of elements, as whole vectors and then single elements.
struct Run {
  int64_t lanes = 1;
  int64_t vectors = 0;
  int64_t leftOver = 0;

  Run(int64_t length, int64_t widest)
      : lanes(std::min(
            widest, static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(length, 1))))),
        vectors(length / lanes), leftOver(length % lanes) {}

  Index vectorAt(const Index &number) const { return number * lanes + Index{0, lanes > 1 ? 1 : 0}; }
  Index singleAt(const Index &number) const { return number + vectors * lanes; }
};

/// The longest run that no broadcast, slice or the like breaks up before the results.
int64_t unbrokenLength(ValueRange results) {
  int64_t length = countOf(results.front());
  SetVector<Value> aligned(results.begin(), results.end());
  for (size_t next = 0; next < aligned.size(); ++next) {
    Value value = aligned[next];
    Operation *op = value.getDefiningOp();
    if (!op || splatOf(value) || (isa<BroadcastOp>(op) && countOf(op->getOperand(0)) == 1))
      continue;
    if (isElementwise(op) || isa<ReshapeOp>(op)) {
      aligned.insert(op->operand_begin(), op->operand_end());
      continue;
    }
    auto sizes = llvm::filter_to_vector(shapeOf(value), [](int64_t size) { return size != 1; });
    length = std::gcd(length, sizes.empty() ? 1 : sizes.back());
  }
  return length;
}

IntegerType indexTypeFor(FusionOp fusion) {
  int64_t largest = 0;
  fusion.getBody()->walk([&](Operation *op) {
    for (Value value : op->getOperands())
      largest = std::max(largest, countOf(value));
  });
  return IntegerType::get(fusion.getContext(), largest < (1 << 30) ? 32 : 64);
}

class KernelBuilder {
public:
  KernelBuilder(FusionOp fusion, const Target &target, ModuleOp module)
      : fusion(fusion), results(fusion.getBody()->getTerminator()->getOperands()),
        b(module.getLoc(), module.getBodyRegion()),
        elements(b, indexTypeFor(fusion), /*hasBF16Conversion=*/target.isCuda),
        indexer(elements.indexer), grid(Grid::create(target, b, indexer)) {}

  void build(program::Kernel &kernel) {
    SmallVector<Value> pointers =
        grid->begin(kernel.name, fusion.getNumOperands() + results.size());
    for (auto [input, pointer] : llvm::zip(fusion.getBody()->getArguments(), pointers))
      elements.bind(input, pointer);
    inputs.assign(pointers.begin(), pointers.begin() + fusion.getNumOperands());
    outputs.assign(pointers.begin() + fusion.getNumOperands(), pointers.end());
    auto isNarrow = [](Value value) { return byteSize(elementTypeOf(value)) == 2; };
    widest = grid->lanes(
        llvm::any_of(fusion.getInputs(), isNarrow) || llvm::any_of(results, isNarrow) ? 2 : 4);

    // Scalars are loaded once, outside all loops.
    for (Value input : fusion.getBody()->getArguments())
      if (countOf(input) == 1)
        elements.at(input, {});
    if (auto scatter = results.front().getDefiningOp<ScatterOp>())
      buildScatter(scatter);
    else if (fusion.getColumns())
      buildRows(static_cast<int64_t>(*fusion.getColumns()));
    else if (countOf(results.front()) > 0)
      buildMap();
    kernel.blocks = grid->blocks;
    kernel.threads = grid->threads;
  }

private:
  /// All loads come before the first store, so a result may lie over an input.
  void storeResults(ArrayRef<size_t> which, const Index &position) {
    auto values =
        llvm::map_to_vector(which, [&](size_t i) { return elements.at(results[i], position); });
    for (auto [i, value] : llvm::zip(which, values))
      elements.store(results[i], outputs[i], position, value);
  }

  void buildMap() {
    int64_t length = unbrokenLength(results);
    int64_t runs = countOf(results.front()) / length;
    Run run(length, widest);
    int64_t work = runs * length;
    for (ReduceOp reduce : fusion.getBody()->getOps<ReduceOp>())
      work = std::max(work, countOf(reduce.getInput()));
    grid->launchOverItems(runs * run.vectors, work);

    auto all = llvm::to_vector(llvm::seq(results.size()));
    elements.loop(grid->share(runs * run.vectors), runs * run.vectors, [&](const Index &item) {
      indexer.lanes = run.lanes;
      SmallVector<Index> place = indexer.delinearize(item, {runs, run.vectors});
      storeResults(all, run.leftOver == 0 ? run.vectorAt(item)
                                          : place[0] * length + run.vectorAt(place[1]));
    });
    if (run.leftOver == 0)
      return;
    elements.loop(grid->share(runs * run.leftOver), runs * run.leftOver, [&](const Index &item) {
      SmallVector<Index> place = indexer.delinearize(item, {runs, run.leftOver});
      storeResults(all, place[0] * length + run.singleAt(place[1]));
    });
  }

  /// One pass of a row's workers over it. Each column goes to the same worker in every pass.
  SmallVector<Value> passOverRow(const Run &run, ArrayRef<ReduceOp> reductions,
                                 function_ref<void(const Index &column)> visit,
                                 const Index &start) {
    auto step = [&](const Index &column, ValueRange totals) {
      SmallVector<Value> next;
      for (auto [reduce, total] : llvm::zip(SmallVector<ReduceOp>(reductions), totals))
        next.push_back(
            combine(b, reduce.getKind(), total, elements.at(reduce.getInput(), start + column)));
      visit(column);
      return next;
    };
    SmallVector<Value> totals = llvm::map_to_vector(reductions, [&](ReduceOp reduce) {
      return toVector(b, identityOf(b, reduce.getKind(), elementTypeOf(reduce)), run.lanes);
    });
    totals = elements.loop(grid->shareOfRow(run.vectors), run.vectors, totals,
                           [&](const Index &number, ValueRange running) {
                             indexer.lanes = run.lanes;
                             return step(run.vectorAt(number), running);
                           });
    for (auto [index, total] : llvm::enumerate(totals))
      total = combineLanes(b, ReduceOp(reductions[index]).getKind(), total);
    if (run.leftOver > 0)
      totals = elements.loop(grid->shareOfRow(run.leftOver), run.leftOver, totals,
                             [&](const Index &number, ValueRange running) {
                               return step(run.singleAt(number), running);
                             });
    return totals;
  }

  void buildRows(int64_t columns) {
    auto reductions = llvm::to_vector(fusion.getBody()->getOps<ReduceOp>());
    int64_t rows = countOf(reductions.front());
    Run run(columns, widest);
    DenseMap<Value, int64_t> phases = phasesOf(fusion);
    int64_t lastPhase = 0;
    for (Value result : results)
      lastPhase = std::max(lastPhase, phases.lookup(result));
    auto resultsOf = [&](int64_t phase, int64_t count) {
      return llvm::filter_to_vector(llvm::seq(results.size()), [&](size_t i) {
        return phases.lookup(results[i]) == phase && countOf(results[i]) == count;
      });
    };

    grid->launchOverRows(rows, run.vectors, rows * columns);
    elements.loop(grid->share(rows), rows, [&](const Index &row) {
      for (int64_t phase = 0; phase <= lastPhase; ++phase) {
        // What is the same along the row is computed ahead of the pass.
        for (BroadcastOp broadcast : fusion.getBody()->getOps<BroadcastOp>())
          if (countOf(broadcast.getInput()) == rows && phases.lookup(broadcast) <= phase)
            elements.at(broadcast.getInput(), row);
        if (SmallVector<size_t> perRow = resultsOf(phase, rows); !perRow.empty())
          elements.when(grid->leadsRow(), [&] { storeResults(perRow, row); });

        SmallVector<size_t> stored = resultsOf(phase, rows * columns);
        auto reduced = llvm::filter_to_vector(
            reductions, [&](ReduceOp reduce) { return phases.lookup(reduce) == phase + 1; });
        if (stored.empty() && reduced.empty())
          continue;
        SmallVector<Value> totals = passOverRow(
            run, reduced,
            [&](const Index &column) { storeResults(stored, row * columns + column); },
            row * columns);
        for (auto [reduce, total] : llvm::zip(reduced, totals))
          elements.setRowValue(reduce, grid->acrossRow(reduce.getKind(), total));
        for (size_t i : stored)
          elements.bind(results[i], outputs[i]);
      }
    });
  }

  /// The length of the runs that a scatter moves whole, each to one place.
  static int64_t scatteredLength(ScatterOp op) {
    int64_t length = 1;
    int64_t dim = rankOf(op.getUpdates()) - 1;
    for (int64_t followed : llvm::reverse(op.getDims())) {
      if (followed != dim || dim < 0 ||
          !llvm::all_of(op.getIndices(), [&](Value index) { return isUniformAlong(index, dim); }))
        break;
      length *= shapeOf(op.getUpdates())[dim--];
    }
    return length;
  }

  /// True unless the result lies over its initial values; null if it cannot.
  Value needsInitialValues(ScatterOp op) {
    Value init = op.getInit();
    while (auto reshape = init.getDefiningOp<ReshapeOp>())
      init = reshape.getInput();
    auto input = dyn_cast<BlockArgument>(init);
    if (!input)
      return {};
    return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ne, inputs[input.getArgNumber()],
                                outputs[0]);
  }

  /// Each team owns a part of the table, and adds the updates that fall in it, in order. So no two
  /// workers touch one element, and no atomics are needed.
  void buildScatter(ScatterOp op) {
    int64_t length = scatteredLength(op);
    int64_t rows = countOf(op) / length;
    int64_t updates = countOf(op.getUpdates()) / length;
    int64_t partRows = ceilDiv(rows, grid->scatterParts());
    int64_t parts = ceilDiv(rows, partRows);
    Run run(length, widest);
    grid->launchOverRows(parts, run.vectors, (rows + updates) * length);
    elements.loop(grid->share(parts), parts, [&](const Index &part) {
      Value first = indexer.materialize(part * partRows);
      Value end = arith::MinSIOp::create(b, indexer.materialize(part * partRows + partRows),
                                         indexer.constant(rows));
      elements.when(needsInitialValues(op), [&] {
        elements.loop({first, end, indexer.constant(1)}, rows, [&](const Index &row) {
          passOverRow(run, {},
                      [&](const Index &column) {
                        Index position = row * length + column;
                        elements.store(op, outputs[0], position,
                                       elements.at(op.getInit(), position));
                      },
                      {});
        });
      });
      elements.loop(elements.all(updates), updates, [&](const Index &update) {
        Index start = elements.tablePosition(op, op.getIndices(), op.getDims(), op.getUpdates(),
                                             update * length, {});
        Value row = indexer.materialize(indexer.divide(start, length).first);
        Value isOwn = arith::AndIOp::create(
            b, arith::CmpIOp::create(b, arith::CmpIPredicate::sge, row, first),
            arith::CmpIOp::create(b, arith::CmpIPredicate::slt, row, end));
        elements.when(isOwn, [&] {
          passOverRow(run, {},
                      [&](const Index &column) {
                        Value sum = combine(b, Reduction::Sum,
                                            elements.load(op, outputs[0], start + column),
                                            elements.at(op.getUpdates(), update * length + column));
                        elements.store(op, outputs[0], start + column, sum);
                      },
                      {});
        });
      });
    });
  }

  FusionOp fusion;
  SmallVector<Value> results;
  ImplicitLocOpBuilder b;
  Elements elements;
  Indexer &indexer;
  std::unique_ptr<Grid> grid;
  SmallVector<Value> inputs, outputs;
  int64_t widest = 1;
};

} // namespace

OwningOpRef<ModuleOp> buildLoops(FusionOp fusion, const Target &target, program::Kernel &kernel) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(fusion.getLoc());
  KernelBuilder(fusion, target, *module).build(kernel);
  return module;
}

} // namespace acc::codegen
