#include "acc/IR/Scan.h"

#include "acc/IR/Module.h"

#include "llvm/ADT/BitVector.h"

namespace acc {

namespace {

Shape stackedShape(ScanOp scan, Value value) {
  Shape shape{static_cast<int64_t>(scan.getCount())};
  llvm::append_range(shape, shapeOf(value));
  return shape;
}

/// A scan with a result for all that the body now yields. It takes the body over.
ScanOp withYieldedResults(ScanOp old) {
  SmallVector<Type> types(old.getInits().getTypes());
  for (Value output : old.getOutputs())
    types.push_back(cast<ShapedType>(output.getType()).clone(stackedShape(old, output)));
  Builder b(old);
  auto scan = ScanOp::create(b, types, old.getCount(), old.getInits(), old.getSequences(),
                             old.getInvariants(), old.getReverse());
  scan.getRegion().takeBody(old.getRegion());
  return scan;
}

/// These cost less to make in each turn than to read.
bool staysInside(Operation *op) {
  return isa<BroadcastOp>(op) || (op->getNumResults() == 1 && splatOf(op->getResult(0)));
}

/// Lets the body use the invariants themselves.
void open(ScanOp scan) {
  size_t count = scan.getInvariants().size();
  for (auto [capture, invariant] : llvm::zip(scan.getCaptures(), scan.getInvariants()))
    Value(capture).replaceAllUsesWith(invariant);
  scan.getBody()->eraseArguments(scan.getBody()->getNumArguments() - count, count);
  scan.getInvariantsMutable().clear();
}

/// Of an open scan. Returns whether any op moved that will not come back.
bool hoistInvariantOps(ScanOp scan) {
  bool moved = false;
  for (Operation &op : llvm::make_early_inc_range(scan.getBody()->without_terminator())) {
    if (llvm::any_of(op.getOperands(),
                     [&](Value x) { return x.getParentBlock() == scan.getBody(); }))
      continue;
    op.moveBefore(scan);
    moved |= !staysInside(&op);
  }
  return moved;
}

/// Makes invariants of all that an open scan's body uses from outside.
void close(ScanOp scan) {
  Block *body = scan.getBody();
  OpBuilder b = OpBuilder::atBlockBegin(body);
  IRMapping inside;
  auto bring = [&](auto &self, Value value) -> void {
    if (value.getParentBlock() == body || inside.contains(value))
      return;
    if (Operation *op = value.getDefiningOp(); op && staysInside(op)) {
      for (Value operand : op->getOperands())
        self(self, operand);
      b.clone(*op, inside);
    } else {
      scan.getInvariantsMutable().append(value);
      inside.map(value, body->addArgument(value.getType(), value.getLoc()));
    }
  };
  for (Operation &op : *body) {
    for (OpOperand &use : op.getOpOperands()) {
      bring(bring, use.get());
      use.set(inside.lookupOrDefault(use.get()));
    }
  }
}

/// The body's values that the used results depend on.
DenseSet<Value> findNeeded(ScanOp scan) {
  SetVector<Value> needed;
  Operation *yield = scan.getBody()->getTerminator();
  for (auto [index, result] : llvm::enumerate(scan.getResults()))
    if (!result.use_empty())
      needed.insert(index < scan.getInits().size() ? scan.getCarried()[index]
                                                   : yield->getOperand(index));
  for (size_t next = 0; next < needed.size(); ++next) {
    auto argument = dyn_cast<BlockArgument>(needed[next]);
    if (!argument)
      needed.insert_range(needed[next].getDefiningOp()->getOperands());
    else if (argument.getArgNumber() < scan.getInits().size())
      needed.insert(yield->getOperand(argument.getArgNumber()));
  }
  return {llvm::from_range, needed};
}

} // namespace

ScanOp buildScan(Builder &b, int64_t count, ValueRange inits, ValueRange sequences, bool reverse,
                 ScanBody body) {
  auto draft = ScanOp::create(b, TypeRange(), count, inits, sequences, ValueRange(), reverse);
  OwningOpRef<ScanOp> erasedAtTheEnd(draft);
  OpBuilder::InsertionGuard outside(b);
  SmallVector<Type> types(inits.getTypes());
  for (Value sequence : sequences)
    types.push_back(cast<ShapedType>(sequence.getType()).clone(shapeOf(sequence).drop_front()));
  b.createBlock(&draft.getRegion(), {}, types, SmallVector<Location>(types.size(), b.getLoc()));
  auto yield = YieldOp::create(b, ValueRange());
  b.setInsertionPoint(yield);
  yield->setOperands(body(draft.getCarried(), draft.getEntries()));
  resolveExtents(draft);
  hoistInvariantOps(draft);
  close(draft);
  return withYieldedResults(draft);
}

SmallVector<Value> stacksOf(ScanOp &scan, ValueRange values) {
  auto beforeBroadcast = [](Value value) {
    while (auto broadcast = value.getDefiningOp<BroadcastOp>())
      value = broadcast.getInput();
    return value;
  };
  auto varies = [&](Value value) {
    return value.getParentBlock() == scan.getBody() && !ScanOp::invariantFor(value) &&
           !splatOf(value);
  };
  Operation *yield = scan.getBody()->getTerminator();
  for (Value value : llvm::map_range(values, beforeBroadcast))
    if (varies(value) && !llvm::is_contained(scan.getEntries(), value) &&
        !llvm::is_contained(scan.getOutputs(), value))
      yield->insertOperands(yield->getNumOperands(), value);
  if (yield->getNumOperands() > scan.getNumResults()) {
    ScanOp old = std::exchange(scan, withYieldedResults(scan));
    old.replaceAllUsesWith(scan.getResults().take_front(old.getNumResults()));
    old.erase();
  }

  Builder b(scan);
  b.setInsertionPointAfter(scan);
  auto stackOf = [&](auto &self, Value value) -> Value {
    Shape shape = stackedShape(scan, value);
    if (auto broadcast = value.getDefiningOp<BroadcastOp>()) {
      Dims dims{0};
      for (int64_t dim : broadcast.getDims())
        dims.push_back(dim + 1);
      return b.broadcast(self(self, broadcast.getInput()), shape, dims);
    }
    if (SplatElementsAttr splat; matchPattern(value, m_Constant(&splat)))
      return b.constant(splat.resizeSplat(splat.getType().clone(shape)));
    if (!varies(value))
      return b.broadcastTo(
          value.getParentBlock() == scan.getBody() ? ScanOp::invariantFor(value) : value, shape);
    for (auto [entry, sequence] : llvm::zip(scan.getEntries(), scan.getSequences()))
      if (entry == value)
        return sequence;
    return scan.getStacks()[llvm::find(scan.getOutputs(), value) - scan.getOutputs().begin()];
  };
  return llvm::map_to_vector(values, [&](Value value) { return stackOf(stackOf, value); });
}

Value runningTotalOf(ScanOp &scan, Value value) {
  unsigned place = scan.getInits().size();
  Operation *yield = scan.getBody()->getTerminator();
  scan.getInitsMutable().append(Builder(scan).fullLike(value, 0));
  Value total = scan.getBody()->insertArgument(place, value.getType(), value.getLoc());
  yield->insertOperands(place, Value(Builder(yield).add(total, value)));
  ScanOp old = std::exchange(scan, withYieldedResults(scan));
  SmallVector<Value> earlier(scan.getResults());
  earlier.erase(earlier.begin() + place);
  old.replaceAllUsesWith(earlier);
  old.erase();
  return scan.getResult(place);
}

bool tidyScan(ScanOp scan) {
  DenseMap<Value, Value> firstStacks;
  for (auto [output, stack] : llvm::zip(scan.getOutputs(), scan.getStacks()))
    if (auto [first, isNew] = firstStacks.try_emplace(output, stack); !isNew)
      Value(stack).replaceAllUsesWith(first->second);

  DenseSet<Value> needed = findNeeded(scan);
  Block *body = scan.getBody();
  size_t carried = scan.getInits().size();
  llvm::BitVector idleArguments(body->getNumArguments()), idleResults(scan.getNumResults());
  for (BlockArgument argument : body->getArguments())
    idleArguments[argument.getArgNumber()] = !needed.contains(argument);
  for (unsigned index : llvm::seq(scan.getNumResults()))
    idleResults[index] =
        index < carried ? idleArguments.test(index) : scan.getResult(index).use_empty();
  body->getTerminator()->eraseOperands(idleResults);
  eraseDeadOps(scan);
  body->eraseArguments(idleArguments);
  for (size_t index = idleArguments.size(); index-- > 0;) {
    size_t sequences = scan.getSequences().size();
    if (!idleArguments[index])
      continue;
    if (index < carried)
      scan.getInitsMutable().erase(index);
    else if (index < carried + sequences)
      scan.getSequencesMutable().erase(index - carried);
    else
      scan.getInvariantsMutable().erase(index - carried - sequences);
  }

  open(scan);
  bool hoisted = hoistInvariantOps(scan);
  close(scan);
  if (idleResults.any()) {
    ScanOp fewer = withYieldedResults(scan);
    unsigned next = 0;
    for (unsigned index : llvm::seq(scan.getNumResults()))
      if (!idleResults[index])
        scan.getResult(index).replaceAllUsesWith(fewer.getResult(next++));
    scan.erase();
  }
  return hoisted || idleArguments.any() || idleResults.any();
}

} // namespace acc
