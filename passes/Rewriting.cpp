#include "Rewriting.h"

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
  for (bool shared = true; shared;) {
    if (failed(applyPatternsGreedily(module, frozen, config)))
      return module.emitError() << "rewriting did not settle";
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, module, &shared);
  }
  return success();
}

void decompose(Decomposable op) {
  Builder b(op);
  op->replaceAllUsesWith(op.decompose(b));
  op->erase();
}

} // namespace acc
