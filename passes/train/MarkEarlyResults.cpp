#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_MARKEARLYRESULTS
#include "acc/Passes/Passes.h.inc"

namespace {

DenseSet<Operation *> findOpsAfterBackward(Block &block) {
  DenseSet<Operation *> late;
  for (Operation &op : block.without_terminator())
    if (isa<BackwardOp>(op) ||
        llvm::any_of(op.getOperands(), [&](Value x) { return late.contains(x.getDefiningOp()); }))
      late.insert(&op);
  return late;
}

struct MarkEarlyResults : impl::MarkEarlyResultsBase<MarkEarlyResults> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    DenseSet<Operation *> late = findOpsAfterBackward(function.front());
    auto isFault = [](const NamedValue &x) { return x.name.starts_with(program::faultPrefix); };
    SmallVector<NamedValue> results, lateResults;
    for (const NamedValue &result : namedResults(function))
      (late.contains(result.value.getDefiningOp()) ? lateResults : results).push_back(result);
    auto *firstLate = results.insert(results.end(), lateResults.begin(), lateResults.end());
    if (late.empty() || std::all_of(results.begin(), firstLate, isFault) ||
        std::any_of(firstLate, results.end(), isFault))
      return;
    setResults(function, results);
    function->setAttr(attr::earlyResults,
                      OpBuilder(function).getI64IntegerAttr(firstLate - results.begin()));
  }
};

} // namespace
} // namespace acc
