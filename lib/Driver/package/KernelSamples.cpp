#include "package/KernelSamples.h"

#include "pipeline/PhaseRunner.h"

#include "acc/Codegen/Codegen.h"
#include "acc/Passes/Passes.h"
#include "acc/Support/Error.h"

#include "mlir/Parser/Parser.h"

namespace acc {

constexpr std::string_view source =
#include "KernelSamples.mlir.inc"
    ;

std::vector<program::KernelSample> generateSamples(MLIRContext &context, const Target &target) {
  if (!target.isCuda)
    return {};
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(source, &context);
  Phase phase{"samples"};
  phase.passes.push_back(createDecompose());
  phase.passes.push_back(createSimplify());
  phase.passes.push_back(createSplitReductions());
  phase.passes.push_back(createFuse());
  if (module && succeeded(PhaseRunner(*module).run(std::move(phase))))
    if (auto samples = emitSamples(*module, target); succeeded(samples))
      return std::move(*samples);
  throw RunError("the sample kernels could not be generated, which is a fault in acc");
}

} // namespace acc
