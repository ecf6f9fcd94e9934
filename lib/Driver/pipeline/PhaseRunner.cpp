#include "pipeline/PhaseRunner.h"

#include "acc/IR/Stages.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"

namespace acc {

std::string printModule(ModuleOp module) {
  std::string result;
  llvm::raw_string_ostream stream(result);
  module.print(stream, OpPrintingFlags().enableDebugInfo().useLocalScope().assumeVerified());
  return result + "\n";
}

PhaseRunner::PhaseRunner(ModuleOp module, Watchers watchers)
    : module(module), watchers(std::move(watchers)) {
  show(nullptr);
}

LogicalResult PhaseRunner::run(Phase phase) {
  for (std::unique_ptr<Pass> &owned : phase.passes) {
    Pass *pass = owned.get();
    PassManager manager(module.getContext());
    manager.enableVerifier(false);
    manager.addPass(std::move(owned));
    for (ModuleOp stage : stagesOf(module))
      if (failed(manager.run(stage)))
        return failure();
    // Verifying takes as long as most passes do.
    bool isWatched = watchers.afterPass || !watchers.dumpFolder.empty();
    if ((isWatched || &owned == &phase.passes.back()) && failed(verify(module)))
      throw RunError("the pass " + pass->getArgument().str() +
                     (isWatched ? "" : ", or an earlier one that --dump-passes would name,") +
                     " wrote invalid IR, which is a fault in acc");
    show(pass);
  }
  return success();
}

void PhaseRunner::show(Pass *pass) {
  if (watchers.afterPass)
    watchers.afterPass(pass, module);
  if (watchers.dumpFolder.empty())
    return;
  std::error_code ignored; // Writing the file reports it.
  std::filesystem::create_directories(watchers.dumpFolder, ignored);
  StringRef name = pass ? pass->getArgument() : "import";
  writeFile(watchers.dumpFolder / llvm::formatv("{0,0+2}-{1}.mlir", dumps++, name).str(),
            printModule(module));
}

} // namespace acc
