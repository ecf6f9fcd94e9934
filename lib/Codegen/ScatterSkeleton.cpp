#include "Skeleton.h"

namespace acc::codegen {

namespace {

/// The length of the runs that a scatter moves whole, each to one place.
int64_t scatteredLength(ScatterOp op) {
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
Value needsInitialValues(Frame &frame, ScatterOp op) {
  Value init = withoutReshapes(op.getInit());
  auto input = dyn_cast<BlockArgument>(init);
  if (!input)
    return {};
  return LLVM::ICmpOp::create(frame.b, LLVM::ICmpPredicate::ne, frame.inputs[input.getArgNumber()],
                              frame.outputs[0]);
}

} // namespace

void buildScatter(Frame &frame, ScatterOp op) {
  ImplicitLocOpBuilder &b = frame.b;
  Elements &elements = frame.elements;
  Indexer &indexer = frame.indexer;
  Value table = frame.outputs[0];
  int64_t length = scatteredLength(op);
  int64_t rows = countOf(op) / length;
  int64_t updates = countOf(op.getUpdates()) / length;
  int64_t parts = std::min(rows, frame.grid->scatterParts());
  Run run(length, frame.widest);

  auto targetOf = [&](const Index &update) {
    return elements.tablePosition(op, op.getIndices(), op.getDims(), op.getUpdates(),
                                  update * length, {});
  };
  // Parts take rows in turn, since the frequent entries of a table tend to be neighbours.
  auto isOwn = [&](const Index &update, const Index &part) -> Value {
    Index owner = indexer.divide(indexer.divide(targetOf(update), length).first, parts).second;
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, indexer.materialize(owner),
                                 indexer.materialize(part));
  };
  auto addUpdate = [&](const Index &update) {
    Index start = targetOf(update);
    frame.passOverRow(run, [&](const Index &column) {
      Value old = elements.load(op, table, start + column);
      elements.store(
          op, table, start + column,
          combine(b, Reduction::Sum, old, elements.at(op.getUpdates(), update * length + column)));
    });
  };

  frame.grid->launchOverRows(parts, run.vectors, (rows + updates) * length,
                             /*carriesColumns=*/true);
  elements.loop(frame.grid->share(parts), parts, [&](const Index &part) {
    elements.when(needsInitialValues(frame, op), [&] {
      Share own{indexer.materialize(part), indexer.constant(rows), indexer.constant(parts)};
      elements.loop(own, rows, [&](const Index &row) {
        frame.passOverRow(run, [&](const Index &column) {
          Index position = row * length + column;
          elements.store(op, table, position, elements.at(op.getInit(), position));
        });
      });
    });
    frame.grid->forEachChosen(
        elements, updates, [&](const Index &update) { return isOwn(update, part); }, addUpdate);
  });
}

} // namespace acc::codegen
