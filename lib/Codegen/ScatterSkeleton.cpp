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

/// Into how many stretches the table and the updates both fall, which never meet each other's.
int64_t countGroups(ScatterOp op) {
  int64_t groups = 1;
  for (int64_t dim = 0; dim < rankOf(op) && op.getDims()[dim] == dim; ++dim)
    groups *= shapeOf(op)[dim];
  return groups;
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
  int64_t groups = op.getIndices().empty() ? 1 : std::max<int64_t>(countGroups(op), 1);
  // These three are of one group.
  int64_t rows = countOf(op) / length / groups;
  int64_t updates = countOf(op.getUpdates()) / length / groups;
  int64_t parts = std::min(rows, ceilDiv(frame.grid->scatterParts(), groups));
  Run run(length, frame.widest);

  auto targetOf = [&](const Index &update) {
    return elements.tablePosition(op, op.getIndices(), op.getDims(), op.getUpdates(),
                                  update * length, {});
  };
  // Parts take rows in turn, since the frequent entries of a table tend to be neighbours.
  auto isOwn = [&](const Index &update, const Index &part) -> Value {
    Index row = indexer.divide(indexer.divide(targetOf(update), length).first, rows).second;
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                 indexer.materialize(indexer.divide(row, parts).second),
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

  int64_t teams = groups * parts;
  frame.grid->launchOverRows(teams, run.vectors, groups * (rows + updates) * length,
                             /*carriesColumns=*/true);
  elements.loop(frame.grid->share(teams), teams, [&](const Index &team) {
    auto [group, part] = indexer.divide(team, parts);
    elements.when(needsInitialValues(frame, op), [&] {
      Share own{indexer.materialize(part), indexer.constant(rows), indexer.constant(parts)};
      elements.loop(own, rows, [&](const Index &row) {
        frame.passOverRow(run, [&](const Index &column) {
          Index position = (group * rows + row) * length + column;
          elements.store(op, table, position, elements.at(op.getInit(), position));
        });
      });
    });
    Index first = group * updates;
    frame.grid->forEachChosen(
        elements, updates, [&](const Index &update) { return isOwn(first + update, part); },
        [&](const Index &update) { addUpdate(first + update); });
  });
}

} // namespace acc::codegen
