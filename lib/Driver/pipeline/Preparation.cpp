#include "pipeline/Preparation.h"

#include "pipeline/PhaseRunner.h"

#include "acc/IR/Derived.h"
#include "acc/Passes/Passes.h"
#include "acc/Support/Error.h"

namespace acc {

OwningOpRef<ModuleOp> planPreparation(ModuleOp planned) {
  Operation *function = planned.lookupSymbol(preparationName);
  if (!isa_and_nonnull<func::FuncOp>(function))
    return nullptr;
  OwningOpRef<ModuleOp> module = ModuleOp::create(planned.getLoc());
  (*module)->setAttrs(planned->getAttrs());
  for (StateOp state : planned.getOps<StateOp>())
    module->push_back(state->clone());
  module->push_back(function->clone());

  Phase phase{"prepare"};
  phase.passes.push_back(createFuse());
  phase.passes.push_back(createOffload());
  phase.passes.push_back(createPlanMemory());
  if (failed(PhaseRunner(*module).run(std::move(phase))))
    throw RunError("the copies of the weights could not be planned, which is a fault in acc");
  return module;
}

} // namespace acc
