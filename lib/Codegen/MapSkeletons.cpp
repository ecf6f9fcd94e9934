// The kernels whose workers need nothing from each other.

#include "Skeleton.h"

#include <numeric>

namespace acc::codegen {

/// The longest run that no broadcast, slice or the like breaks up before the results.
static int64_t unbrokenLength(ValueRange results, int64_t widest) {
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
    // A transpose that moves the last dimension gathers single elements wherever the run ends.
    if (auto transpose = dyn_cast<TransposeOp>(op);
        transpose && transpose.getPermutation().back() != rankOf(value) - 1 &&
        shapeOf(value).back() > 1 && shapeOf(value).back() < widest)
      continue;
    auto sizes = llvm::filter_to_vector(shapeOf(value), [](int64_t size) { return size != 1; });
    length = std::gcd(length, sizes.empty() ? 1 : sizes.back());
  }
  return length;
}

/// Where the idle rows end; null if the kernel has none.
static Value firstBusyElement(Frame &frame) {
  std::optional<uint64_t> rows = frame.fusion.getRows();
  if (!rows)
    return {};
  ImplicitLocOpBuilder &b = frame.b;
  Value width =
      frame.indexer.constant(countOf(frame.results.front()) / static_cast<int64_t>(*rows));
  Value idle = LLVM::LoadOp::create(b, b.getI32Type(), frame.inputs.back());
  if (idle.getType() != width.getType())
    idle = arith::ExtSIOp::create(b, width.getType(), idle);
  return arith::MulIOp::create(b, idle, width);
}

/// Whether a part of the vector at `position` lies at `first` or beyond.
static Value reaches(Frame &frame, const Index &position, Value first) {
  return arith::CmpIOp::create(frame.b, arith::CmpIPredicate::sgt,
                               frame.indexer.firstLane(position + frame.indexer.lanes), first);
}

void buildMap(Frame &frame) {
  int64_t count = countOf(frame.results.front());
  int64_t length = unbrokenLength(frame.results, frame.widest);
  for (Value result : frame.fusion.getResults())
    if (std::optional<Spacing> spacing = spacingOf(result))
      length = std::gcd(length, spacing->length);
  int64_t work = count;
  for (ReduceOp reduce : frame.fusion.getBody()->getOps<ReduceOp>())
    work = std::max(work, countOf(reduce.getInput()));

  auto all = llvm::to_vector(llvm::seq(frame.results.size()));
  Value firstBusy = firstBusyElement(frame);
  frame.forEachVector(count / length, length, work, [&](const Index &run, const Index &column) {
    Index position = frame.indexer.rejoin(run * length + column);
    frame.elements.when(firstBusy ? reaches(frame, position, firstBusy) : Value(),
                        [&] { frame.storeResults(all, position); });
  });
}

void buildColumns(Frame &frame) {
  Elements &elements = frame.elements;
  SmallVector<size_t> whole = frame.resultsWhere(std::not_fn(isPartial));
  SmallVector<size_t> partial = frame.resultsWhere(isPartial);
  auto reductions = llvm::map_to_vector(
      partial, [&](size_t i) { return frame.results[i].getDefiningOp<ReduceOp>(); });
  ArrayRef<int64_t> shape = shapeOf(reductions.front().getInput());
  int64_t chunk = shape[1];
  int64_t columns = shape[2];

  frame.forEachVector(
      shape[0], columns, product(shape), [&](const Index &number, const Index &column) {
        ValueRange totals = elements.loop(
            elements.all(chunk), chunk, frame.identities(reductions, frame.indexer.lanes),
            [&](const Index &row, ValueRange running) {
              Index position = (number * chunk + row) * columns + column;
              SmallVector<Value> next = frame.accumulate(reductions, running, position);
              frame.storeResults(whole, position);
              return next;
            });
        for (auto [i, total] : llvm::zip(partial, totals))
          elements.store(frame.results[i], frame.outputs[i], number * columns + column, total);
      });
}

} // namespace acc::codegen
