// A pass of your own. It squeezes a model's first output into (-limit, limit), as Gemma does with
// its logits. acc derives the gradient and the sharding of what it adds.
// docs/extending.md shows how to build and run it.
#include "acc/IR/Builder.h"
#include "acc/IR/Module.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace acc;

namespace {

struct CapLogits : PassWrapper<CapLogits, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CapLogits)

  CapLogits() = default;
  CapLogits(const CapLogits &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "cap-logits"; }

  void runOnOperation() override {
    Operation *results = mainFunction(getOperation()).front().getTerminator();
    acc::Builder builder(results);
    Expr logits = builder(results->getOperand(0));
    results->setOperand(0, builder.tanh(logits / limit.getValue()) * limit.getValue());
  }

  Option<double> limit{*this, "limit", llvm::cl::desc("The largest logit"), llvm::cl::init(30)};
};

} // namespace

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "cap-logits", "1", [] { PassRegistration<CapLogits>(); }};
}
