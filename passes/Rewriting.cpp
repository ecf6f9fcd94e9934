#include "Rewriting.h"

#include "acc/IR/Scan.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace acc {

LogicalResult rewriteToFixedPoint(ModuleOp module, RewritePatternSet patterns) {
  // Upstream ops only fold: their canonicalisations may make ops that have no gradient rule.
  MLIRContext *context = module.getContext();
  for (RegisteredOperationName op : context->getRegisteredOperations())
    if (isa<StepDialect>(op.getDialect()))
      op.getCanonicalizationPatterns(patterns, context);
  FrozenRewritePatternSet frozen(std::move(patterns));
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal().setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);

  IRRewriter rewriter(context);
  for (bool changed = true; changed;) {
    if (failed(applyPatternsGreedily(module, frozen, config)))
      return module.emitError() << "rewriting did not settle";
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, module, &changed);
    SmallVector<ScanOp> scans = collect<ScanOp>(module);
    for (ScanOp scan : scans)
      changed |= tidyScan(scan);
    if (!scans.empty())
      eraseDeadOps(mainFunction(module));
  }
  return success();
}

SmallVector<Block *> blocksOf(func::FuncOp function) {
  SmallVector<Block *> blocks{&function.front()};
  function.walk([&](Operation *op) {
    if (Block *body = repeatedBody(op))
      blocks.push_back(body);
  });
  return blocks;
}

void decompose(Decomposable op) {
  Builder b(op);
  op->replaceAllUsesWith(op.decompose(b));
  op->erase();
}

} // namespace acc
