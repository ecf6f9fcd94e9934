#include "Skeleton.h"

#include "Kernels.h"

namespace acc::codegen {

namespace {

IntegerType indexTypeFor(FusionOp fusion) {
  int64_t largest = 0;
  fusion.getBody()->walk([&](Operation *op) {
    for (Value value : op->getOperands())
      largest = std::max(largest, countOf(value));
  });
  for (Value result : fusion.getResults())
    if (AssembleOp whole = AssembleOp::of(result))
      largest = std::max(largest, countOf(whole));
  return IntegerType::get(fusion.getContext(), largest < (1 << 30) ? 32 : 64);
}

bool touchesNarrowFloats(FusionOp fusion) {
  return llvm::any_of(llvm::concat<Value>(fusion.getInputs(), fusion.getResults()),
                      [](Value value) { return byteSize(elementTypeOf(value)) == 2; });
}

} // namespace

Frame::Frame(FusionOp fusion, const Target &target, ModuleOp module, const program::Kernel &kernel)
    : fusion(fusion), results(fusion.getBody()->getTerminator()->getOperands()),
      b(module.getLoc(), module.getBodyRegion()),
      elements(b, indexTypeFor(fusion),
               {.hasBF16Conversion = target.isCuda,
                .approximates = target.isCuda && touchesNarrowFloats(fusion)}),
      indexer(elements.indexer), grid(Grid::create(target, b, indexer)),
      widest(grid->lanes(touchesNarrowFloats(fusion) ? 2 : 4)) {
  SmallVector<Value> pointers = grid->begin(kernel, fusion.getNumOperands() + results.size());
  inputs.assign(pointers.begin(), pointers.begin() + fusion.getNumOperands());
  outputs.assign(pointers.begin() + fusion.getNumOperands(), pointers.end());
  for (auto [input, pointer] : llvm::zip(fusion.getBody()->getArguments(), inputs)) {
    elements.bind(input, pointer);
    // Scalars are loaded once, outside all loops.
    if (countOf(input) == 1)
      elements.at(input, {});
  }
}

SmallVector<size_t> Frame::resultsWhere(function_ref<bool(Value)> isWanted) const {
  return llvm::filter_to_vector(llvm::seq(results.size()),
                                [&](size_t i) { return isWanted(results[i]); });
}

void Frame::storeResults(ArrayRef<size_t> which, const Index &position, Value condition) {
  auto values =
      llvm::map_to_vector(which, [&](size_t i) { return elements.at(results[i], position); });
  elements.when(which.empty() ? Value() : condition, [&] {
    for (auto [i, value] : llvm::zip(which, values)) {
      Index place = position;
      if (std::optional<Spacing> spacing = spacingOf(fusion.getResult(i))) {
        auto [row, column] = indexer.divide(position, spacing->length);
        place = row * spacing->pitch + column;
      }
      elements.store(results[i], outputs[i], place, value);
    }
  });
}

SmallVector<Value> Frame::identities(ArrayRef<ReduceOp> reductions, int64_t lanes) {
  return llvm::map_to_vector(reductions, [&](ReduceOp reduce) {
    return toVector(b, identityOf(b, reduce.getKind(), elementTypeOf(reduce)), lanes);
  });
}

SmallVector<Value> Frame::accumulate(ArrayRef<ReduceOp> reductions, ValueRange totals,
                                     const Index &position) {
  SmallVector<Value> next;
  for (ReduceOp reduce : reductions)
    next.push_back(combine(b, reduce.getKind(), totals[next.size()],
                           elements.at(reduce.getInput(), position)));
  return next;
}

void Frame::forEachVector(int64_t runs, int64_t length, int64_t work,
                          function_ref<void(const Index &, const Index &)> visit) {
  Run run(length, widest);
  grid->launchOverItems(runs * run.vectors, work);
  elements.loop(grid->share(runs * run.vectors), runs * run.vectors, [&](const Index &item) {
    indexer.lanes = run.lanes;
    SmallVector<Index> place = indexer.delinearize(item, {runs, run.vectors});
    visit(place[0], run.vectorAt(place[1]));
  });
  if (run.leftOver == 0)
    return;
  elements.loop(grid->share(runs * run.leftOver), runs * run.leftOver, [&](const Index &item) {
    SmallVector<Index> place = indexer.delinearize(item, {runs, run.leftOver});
    visit(place[0], run.singleAt(place[1]));
  });
}

SmallVector<Value> Frame::passOverRow(const Run &run, function_ref<void(const Index &)> visit,
                                      ArrayRef<ReduceOp> reductions, const Index &start) {
  auto step = [&](const Index &column, ValueRange totals) {
    SmallVector<Value> next = accumulate(reductions, totals, start + column);
    visit(column);
    return next;
  };
  SmallVector<Value> totals = identities(reductions, run.lanes);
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

OwningOpRef<ModuleOp> buildLoops(FusionOp fusion, const Target &target, program::Kernel &kernel) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(fusion.getLoc());
  Frame frame(fusion, target, *module, kernel);
  bool reducesRows = llvm::any_of(fusion.getBody()->getOps<ReduceOp>(),
                                  [](ReduceOp op) { return !isPartial(op); });
  if (auto scatter = frame.results.front().getDefiningOp<ScatterOp>())
    buildScatter(frame, scatter);
  else if (auto cumulation = frame.results.front().getDefiningOp<CumulateOp>())
    buildCumulation(frame, cumulation);
  else if (auto merge = frame.results.front().getDefiningOp<MergeOp>())
    buildMerge(frame, merge);
  else if (fusion.getChunk() && !reducesRows && target.isCuda)
    buildColumns(frame); // A CPU's cache would rather go along the rows.
  else if (fusion.getColumns())
    buildRows(frame);
  else if (target.isCuda && transposesFp8(frame))
    buildTiles(frame);
  else if (countOf(frame.results.front()) > 0)
    buildMap(frame);
  kernel.blocks = frame.grid->blocks;
  kernel.threads = frame.grid->threads;
  return module;
}

} // namespace acc::codegen
