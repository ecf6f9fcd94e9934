#include "Elements.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace acc::codegen {

Value Elements::at(Value tensor, const Index &position, Value guard) {
  if (Value value = rowValues.lookup(tensor))
    return value;
  Index where = countOf(tensor) == 1 ? Index() : position;
  for (Value under : {Value(), guard}) {
    auto found =
        known.elements.find({tensor.getAsOpaquePointer(), where, under.getAsOpaquePointer()});
    if (found != known.elements.end())
      return found->second;
  }
  Value pointer = pointers.lookup(tensor);
  Value value =
      pointer ? load(tensor, pointer, where, guard) : compute(tensor.getDefiningOp(), where, guard);
  known.elements[{tensor.getAsOpaquePointer(), where, guard.getAsOpaquePointer()}] = value;
  return value;
}

SmallVector<Index> Elements::coordinatesOf(Value tensor, const Index &position, Value guard) {
  auto found =
      known.coordinates.find({Shape(shapeOf(tensor)), position, guard.getAsOpaquePointer()});
  return found != known.coordinates.end() ? found->second
                                          : indexer.delinearize(position, shapeOf(tensor));
}

Value Elements::atCoordinates(Value tensor, ArrayRef<Index> coordinates, Value guard) {
  Index position = indexer.linearize(coordinates, shapeOf(tensor));
  known.coordinates.try_emplace({Shape(shapeOf(tensor)), position, guard.getAsOpaquePointer()},
                                coordinates);
  return at(tensor, position, guard);
}

Value Elements::compute(Operation *op, const Index &position, Value guard) {
  Value result = op->getResult(0);
  if (SplatElementsAttr splat; matchPattern(result, m_Constant(&splat)))
    return scalars.splat(splat);
  if (isa<ReshapeOp>(op))
    return at(op->getOperand(0), position, guard);
  if (isElementwise(op))
    return scalars.compute(op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                             return at(operand, position, guard);
                           }));
  if (auto gather = dyn_cast<GatherOp>(op))
    return at(gather.getInput(),
              tablePosition(gather.getInput(), gather.getIndices(), gather.getDims(), result,
                            position, guard),
              guard);
  if (isa<BroadcastOp>(op) && countOf(op->getOperand(0)) == 1)
    return at(op->getOperand(0), {}, guard);

  SmallVector<Index> coordinates = coordinatesOf(result, position, guard);
  if (auto iota = dyn_cast<IotaOp>(op))
    return resizeInteger(b, indexer.materialize(coordinates[iota.getDim()]), elementTypeOf(result));
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return computeReduction(reduce, coordinates, guard);
  return computeMovement(op, std::move(coordinates), guard);
}

Value Elements::computeMovement(Operation *op, SmallVector<Index> coordinates, Value guard) {
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  if (auto pad = dyn_cast<PadOp>(op))
    return placed(pad.getInput(), pad.getLow(), coordinates, shape, guard,
                  at(pad.getFill(), {}, guard));
  if (auto concat = dyn_cast<ConcatOp>(op)) {
    Shape low(shape.size(), 0);
    Value value;
    for (Value part : concat.getInputs()) {
      value = placed(part, low, coordinates, shape, guard, value);
      low[concat.getDim()] += shapeOf(part)[concat.getDim()];
    }
    return value;
  }
  if (auto slice = dyn_cast<SliceOp>(op)) {
    for (auto [coordinate, start, step] :
         llvm::zip(coordinates, slice.getStarts(), slice.getSteps()))
      coordinate = coordinate * step + start;
    return atCoordinates(slice.getInput(), coordinates, guard);
  }
  auto broadcast = dyn_cast<BroadcastOp>(op);
  Dims dims =
      broadcast ? Dims(broadcast.getDims()) : inverse(cast<TransposeOp>(op).getPermutation());
  return atCoordinates(op->getOperand(0),
                       llvm::map_to_vector(dims, [&](int64_t dim) { return coordinates[dim]; }),
                       guard);
}

Value Elements::placed(Value input, ArrayRef<int64_t> low, SmallVector<Index> coordinates,
                       ArrayRef<int64_t> shape, Value guard, Value otherwise) {
  Value inside = arith::ConstantIntOp::create(b, 1, 1);
  for (auto [coordinate, first, size, total] : llvm::zip(coordinates, low, shapeOf(input), shape)) {
    if (first > 0)
      inside =
          apply<arith::AndIOp>(b, indexer.isBelow(coordinate, first, /*negated=*/true), inside);
    if (first + size < total)
      inside = apply<arith::AndIOp>(b, indexer.isBelow(coordinate, first + size), inside);
    coordinate = coordinate + -first;
  }
  Value value =
      atCoordinates(input, coordinates, guard ? apply<arith::AndIOp>(b, inside, guard) : inside);
  return otherwise ? apply<arith::SelectOp>(b, inside, value, otherwise) : value;
}

Value Elements::computeReduction(ReduceOp op, ArrayRef<Index> kept, Value guard) {
  Value init = toVector(b, identityOf(b, op.getKind(), elementTypeOf(op)), indexer.lanes);
  int64_t count = op.getReducedCount();
  return loop(all(count), count, init, [&](const Index &step, ValueRange total) {
    SmallVector<Index> coordinates(kept);
    SmallVector<Index> reduced =
        indexer.delinearize(step, pick(shapeOf(op.getInput()), op.getDims()));
    for (auto [dim, coordinate] : llvm::zip(op.getDims(), reduced))
      coordinates.insert(coordinates.begin() + dim, coordinate);
    return SmallVector{
        combine(b, op.getKind(), total[0], atCoordinates(op.getInput(), coordinates, guard))};
  })[0];
}

Index Elements::tablePosition(Value table, ValueRange indices, ArrayRef<int64_t> dims, Value values,
                              const Index &position, Value guard) {
  SmallVector<Index> coordinates = coordinatesOf(values, position, guard);
  SmallVector<Index> inTable;
  auto next = indices.begin();
  for (auto [dim, size] : llvm::zip(dims, shapeOf(table))) {
    if (dim != -1) {
      inTable.push_back(coordinates[dim]);
      continue;
    }
    Value index = at(*next++, position, guard);
    index = arith::MaxSIOp::create(b, index, integerLike(b, index, 0));
    index = arith::MinSIOp::create(b, index, integerLike(b, index, size - 1));
    inTable.push_back(indexer.atom(resizeInteger(b, index, indexer.integerType()), size));
  }
  return indexer.linearize(inTable, shapeOf(table));
}

//===--- Memory -------------------------------------------------------------------------------===//

Value Elements::address(Value pointer, Type stored, Value position) {
  return LLVM::GEPOp::create(b, typeLike(position, pointer.getType()), stored, pointer,
                             ValueRange{position});
}

unsigned Elements::alignmentOf(const Index &position, Type stored) const {
  return static_cast<unsigned>(std::gcd(position.alignment(), indexer.lanes) * byteSize(stored));
}

Value Elements::load(Value tensor, Value pointer, const Index &position, Value guard) {
  Type element = elementTypeOf(tensor);
  Type stored = scalars.storageType(element);
  Interval reach = indexer.range(position);
  if (reach.least >= 0 && reach.most < countOf(tensor))
    guard = {};
  bool isStrided = indexer.isStrided(position);
  bool isUniform = isStrided && (position.laneStride == 0 || indexer.lanes == 1);
  bool isContiguous = isStrided && position.laneStride == 1;
  auto vector = VectorType::get(indexer.lanes, stored);
  auto scalarAlignment = static_cast<unsigned>(byteSize(stored));

  Value value;
  if (isUniform || (isContiguous && !(guard && isVector(guard)))) {
    // Element 0 stands in for one that is not wanted: a buffer has room for a whole vector.
    Value first = indexer.firstLane(position);
    if (guard && !isVector(guard))
      first = arith::SelectOp::create(b, guard, first, indexer.constant(0));
    else if (guard)
      first = arith::MinUIOp::create(b, first, indexer.constant(countOf(tensor) - 1));
    value = LLVM::LoadOp::create(b, isUniform ? stored : vector, address(pointer, stored, first),
                                 isUniform ? scalarAlignment : alignmentOf(position, stored));
  } else {
    Value mask = toVector(b, guard ? guard : arith::ConstantIntOp::create(b, 1, 1), indexer.lanes);
    Value zeros = arith::ConstantOp::create(b, b.getZeroAttr(vector));
    if (isContiguous)
      value = LLVM::MaskedLoadOp::create(b, vector,
                                         address(pointer, stored, indexer.firstLane(position)),
                                         mask, zeros, scalarAlignment);
    else
      value = LLVM::masked_gather::create(b, vector,
                                          address(pointer, stored, indexer.materialize(position)),
                                          mask, zeros, scalarAlignment);
  }
  return scalars.fromStorage(value, element);
}

void Elements::store(Value tensor, Value pointer, const Index &position, Value value) {
  storeBits(pointer, position, bitsOf(tensor, value));
}

Value Elements::bitsOf(Value tensor, Value value) {
  return toVector(b, scalars.toStorage(value, elementTypeOf(tensor)), indexer.lanes);
}

void Elements::storeBits(Value pointer, const Index &position, Value bits) {
  Type stored = elementTypeOf(bits);
  if (indexer.lanes == 1 || (indexer.isStrided(position) && position.laneStride == 1))
    LLVM::StoreOp::create(b, bits, address(pointer, stored, indexer.firstLane(position)),
                          alignmentOf(position, stored));
  else
    LLVM::masked_scatter::create(b, bits, address(pointer, stored, indexer.materialize(position)),
                                 toVector(b, arith::ConstantIntOp::create(b, 1, 1), indexer.lanes),
                                 byteSize(stored));
}

//===--- Control ------------------------------------------------------------------------------===//

void Elements::inScope(function_ref<void()> body) {
  OpBuilder::InsertionGuard place(b);
  llvm::SaveAndRestore outerKnown(known);
  llvm::SaveAndRestore outerDivisions(indexer.divisions);
  llvm::SaveAndRestore outerLanes(indexer.lanes);
  body();
}

ValueRange Elements::loop(const Share &share, int64_t count, ValueRange inits, LoopBody body) {
  auto loop = scf::ForOp::create(b, share.first, share.end, share.step, inits,
                                 [](OpBuilder &, Location, Value, ValueRange) {});
  inScope([&] {
    b.setInsertionPointToStart(loop.getBody());
    scf::YieldOp::create(
        b, body(indexer.atom(loop.getInductionVar(), count), loop.getRegionIterArgs()));
  });
  return loop.getResults();
}

void Elements::loop(const Share &share, int64_t count, function_ref<void(const Index &)> body) {
  loop(share, count, {}, [&](const Index &index, ValueRange) {
    body(index);
    return SmallVector<Value>();
  });
}

void Elements::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = scf::IfOp::create(b, condition, /*withElseRegion=*/false);
  inScope([&] {
    b.setInsertionPointToStart(branch.thenBlock());
    body();
  });
}

Share Elements::all(int64_t count) {
  return {indexer.constant(0), indexer.constant(count), indexer.constant(1)};
}

} // namespace acc::codegen
