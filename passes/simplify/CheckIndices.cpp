#include "../Rewriting.h"

#include "acc/IR/Evaluate.h"
#include "acc/IR/Scan.h"
#include "acc/Program/Program.h"

namespace acc {

#define GEN_PASS_DEF_CHECKINDICES
#include "acc/Passes/Passes.h.inc"

namespace {

struct IndexUse {
  Value indices;
  int64_t limit = 0;
  std::optional<int64_t> ignored;
  std::string subject;
};

/// Looks through the ops that keep every element and add none.
Value sameElements(Value value) {
  while (
      isa_and_nonnull<BroadcastOp, ReshapeOp, TransposeOp, arith::ExtSIOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

SmallVector<IndexUse> indexUses(Operation *op) {
  if (auto loss = dyn_cast<CrossEntropyOp>(op))
    return {{loss.getLabels(), shapeOf(loss.getLogits()).back(), loss.getIgnored(),
             "the classes of " + sourceName(op->getLoc())}};
  if (!isa<GatherOp, ScatterOp>(op))
    return {};
  Value table = op->getOperand(0);
  auto read = sameElements(table).getDefiningOp<ReadOp>();
  std::string subject =
      read ? "table " + read.getState().str() : "the input of " + sourceName(op->getLoc());
  SmallVector<IndexUse> uses;
  unsigned next = isa<GatherOp>(op) ? 1 : 2;
  ArrayRef<int64_t> dims =
      isa<GatherOp>(op) ? cast<GatherOp>(op).getDims() : cast<ScatterOp>(op).getDims();
  for (auto [dim, size] : llvm::zip(dims, shapeOf(table)))
    if (dim == -1)
      uses.push_back({op->getOperand(next++), size, std::nullopt, subject});
  return uses;
}

void requireOfInput(func::FuncOp function, BlockArgument input, const IndexUse &use) {
  OpBuilder b(function);
  NamedAttrList range;
  range.set("least", b.getI64IntegerAttr(0));
  range.set("limit", b.getI64IntegerAttr(use.limit));
  range.set("subject", b.getStringAttr(use.subject));
  if (use.ignored)
    range.set("ignored", b.getI64IntegerAttr(*use.ignored));
  SmallVector<Attribute> ranges;
  if (auto earlier = function.getArgAttrOfType<ArrayAttr>(input.getArgNumber(), attr::ranges))
    llvm::append_range(ranges, earlier);
  ranges.push_back(range.getDictionary(b.getContext()));
  function.setArgAttr(input.getArgNumber(), attr::ranges, b.getArrayAttr(ranges));
}

void countAtRunTime(func::FuncOp function, Location location, Value indices, const IndexUse &use) {
  Builder b(location, function.getContext());
  b.setInsertionPointAfterValue(indices);
  Expr negative = b(indices) < 0.0;
  Expr outside = b.logicalOr(negative, b(indices) >= static_cast<double>(use.limit));
  if (use.ignored)
    outside = b.logicalAnd(outside, notEqual(b(indices), static_cast<double>(*use.ignored)));
  appendResult(function,
               std::string(program::faultPrefix) + "an index into " + use.subject +
                   " is outside 0 to " + std::to_string(use.limit - 1),
               b.sumAll(b.convert(outside, b.getF32Type())));
}

LogicalResult check(func::FuncOp function, Location location, const IndexUse &use) {
  Value indices = sameElements(use.indices);
  std::optional<Interval> interval = intervalOf(indices);
  if (interval && interval->least >= 0 && interval->most < use.limit)
    return success();
  if (auto scan = dyn_cast<ScanOp>(indices.getParentBlock()->getParentOp())) {
    IndexUse ofAllTurns = use;
    ofAllTurns.indices = stacksOf(scan, indices).front();
    return check(function, location, ofAllTurns);
  }
  if (auto input = dyn_cast<BlockArgument>(indices)) {
    requireOfInput(function, input, use);
  } else if (DenseElementsAttr known = Evaluator()(indices)) {
    for (int64_t index : integersOf(known))
      if ((index < 0 || index >= use.limit) && index != use.ignored)
        return emitError(location) << "index " << index << " is outside " << use.subject
                                   << ", which has " << use.limit << " entries";
  } else {
    countAtRunTime(function, location, indices, use);
  }
  return success();
}

struct CheckIndices : impl::CheckIndicesBase<CheckIndices> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    // To ignore 0, which is always inside, is to ignore nothing.
    DenseSet<std::tuple<Value, int64_t, int64_t>> checked;
    // A check may replace a scan.
    for (Operation *op :
         llvm::filter_to_vector(collect<Operation *>(function), std::not_fn(llvm::IsaPred<ScanOp>)))
      for (const IndexUse &use : indexUses(op))
        if (checked.insert({sameElements(use.indices), use.limit, use.ignored.value_or(0)})
                .second &&
            failed(check(function, op->getLoc(), use)))
          return signalPassFailure();
  }
};

} // namespace
} // namespace acc
