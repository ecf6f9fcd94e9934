#include "Skeleton.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

namespace acc::codegen {

namespace {

/// A tile's rows and columns are each one whole access of a GPU thread.
constexpr int64_t side = 16;

/// A tensor that the result is the transpose of, seen as a matrix.
struct Transposed {
  Value source;
  int64_t rows = 0, columns = 0;
};

std::optional<Transposed> match(Value result) {
  auto transpose = withoutReshapes(result).getDefiningOp<TransposeOp>();
  if (!transpose)
    return std::nullopt;
  ArrayRef<int64_t> shape = shapeOf(transpose.getInput());
  auto order = llvm::filter_to_vector(transpose.getPermutation(),
                                      [&](int64_t dim) { return shape[dim] != 1; });
  auto *second = llvm::min_element(order);
  if (order.empty() || second == order.begin())
    return std::nullopt;
  Transposed found{transpose.getInput(), product(shape.take_front(order.front())),
                   product(shape.drop_front(order.front()))};
  std::rotate(order.begin(), second, order.end());
  if (!llvm::is_sorted(order) || found.rows % side != 0 || found.columns % side != 0)
    return std::nullopt;
  return found;
}

} // namespace

bool transposesFp8(Frame &frame) {
  Value result = frame.results.front();
  // Other movements might break a row of the tile up.
  auto keepsRows = [](Operation &op) {
    return isElementwise(&op) || isa<ReshapeOp, TransposeOp, YieldOp, arith::ConstantOp>(op) ||
           (isa<BroadcastOp>(op) && countOf(op.getOperand(0)) == 1);
  };
  Block &body = *frame.fusion.getBody();
  return frame.results.size() == 1 && isFp8(result) && !spacingOf(frame.fusion.getResult(0)) &&
         llvm::all_of(body, keepsRows) && llvm::hasSingleElement(body.getOps<TransposeOp>()) &&
         match(result);
}

void buildTiles(Frame &frame) {
  Value result = frame.results.front();
  Transposed matrix = *match(result);
  Elements &elements = frame.elements;
  int64_t down = matrix.rows / side;
  int64_t across = matrix.columns / side;
  // A warp takes 4 by 8 tiles, so that it both reads and writes whole sectors.
  int64_t stacked = std::gcd<int64_t>(down, 4);

  frame.grid->launchOverItems(down * across, countOf(result));
  elements.loop(frame.grid->share(down * across), down * across, [&](const Index &item) {
    frame.indexer.lanes = side;
    SmallVector<Index> place = frame.indexer.delinearize(item, {down / stacked, across, stacked});
    Index row = (place[0] * stacked + place[2]) * side;
    Index column = place[1] * side;
    Index lane{0, 1};
    SmallVector<Value> lines;
    for (int64_t line = 0; line < side; ++line)
      lines.push_back(elements.bitsOf(
          result, elements.at(matrix.source, (row + line) * matrix.columns + column + lane)));
    for (int64_t line = 0; line < side; ++line) {
      auto bytes = llvm::map_to_vector(lines, [&](Value read) -> Value {
        return vector::ExtractOp::create(frame.b, read, line);
      });
      elements.storeBits(frame.outputs.front(), (column + line) * matrix.rows + row + lane,
                         vector::FromElementsOp::create(frame.b, lines.front().getType(), bytes));
    }
  });
}

} // namespace acc::codegen
