#include "package/Generation.h"

#include "package/Computation.h"
#include "package/KernelSamples.h"
#include "pipeline/Preparation.h"
#include "planner/MemoryPlan.h"

#include "acc/Codegen/Codegen.h"
#include "acc/IR/Derived.h"
#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/IR/StateLayout.h"
#include "acc/IR/Training.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Text.h"

namespace acc {

namespace {

namespace fs = std::filesystem;

void checkStateLiesAlike(ModuleOp companion, ModuleOp training) {
  for (auto [stage, trainedStage] : llvm::zip(stagesOf(companion), stagesOf(training))) {
    SymbolTable trained(trainedStage);
    for (StateOp state : stage.getOps<StateOp>())
      if (auto same = trained.lookup<StateOp>(state.getSymName());
          !isLocal(state) &&
          (!same || same.getType() != state.getType() || printLayout(same) != printLayout(state)))
        throw RunError(text("'", state.getSymName().str(),
                            "' moved in evaluation mode, which is a fault in acc"));
  }
}

class Generator {
public:
  Generator(Model &model, ModuleOp main, const Options &options)
      : model(model), main(main), chosen(options.program), target(Target::of(chosen.arch)),
        dumps(options.dumpFolder) {}

  /// A script waits for each function, and would never get back what its small kernels cost.
  void preferQuickCompilation() {
    constexpr int64_t smallKernel = 1 << 13;
    target.quickKernelElements = target.isCuda ? 0 : smallKernel;
  }

  program::Program run(bool hasCompanions) {
    auto stages = llvm::map_to_vector<0>(stagesOf(main),
                                         [&](ModuleOp stage) { return generateStage(stage); });
    if (hasCompanions)
      for (auto [kind, role] : {std::pair(FunctionKind::Evaluate, &program::Program::evaluate),
                                {FunctionKind::Predict, &program::Program::predict}}) {
        OwningOpRef<ModuleOp> companion = compileCompanion(kind);
        for (auto [program, stage] : llvm::zip(stages, stagesOf(*companion)))
          program.*role = generate(stage, folderOf(kind) / "kernels");
      }
    program::Program first = std::move(stages.front());
    llvm::move(llvm::drop_begin(stages), std::back_inserter(first.laterStages));
    first.samples = generateSamples(model.context, target);
    return first;
  }

private:
  static fs::path folderOf(FunctionKind companion) {
    return companion == FunctionKind::Evaluate ? "evaluate" : "predict";
  }

  fs::path amongDumps(const fs::path &folder) const { return dumps.empty() ? "" : dumps / folder; }

  program::Function generate(ModuleOp stage, const fs::path &folder) {
    if (target.hasOwnCompiler) {
      program::Function function = describeFunction(stage);
      program::Computation computation = exportComputation(stage);
      if (!dumps.empty())
        writeFile(amongDumps(folder).parent_path() / "stablehlo.mlir", computation.stablehlo);
      function.instructions.push_back({std::move(computation), "the whole function"});
      return function;
    }
    FailureOr<program::Function> function = emitFunction(
        stage, target, amongDumps(stageOf(stage) ? folder / stage.getSymName()->str() : folder));
    if (failed(function))
      throw RunError("a kernel could not be generated:\n" +
                     linesOf(model.diagnostics.takeErrors()));
    return std::move(*function);
  }

  /// With its main function.
  program::Program generateStage(ModuleOp stage) {
    program::Program program{.target = chosen.target,
                             .arch = chosen.arch,
                             .plugin = chosen.pjrtPlugin,
                             .strategy = chosen.strategy,
                             .optimizer = chosen.optimizer,
                             .mesh = meshOf(stage),
                             .offloadFolder = chosen.offloadFolder,
                             .dims = chosen.dims,
                             .state = emitState(stage)};
    (chosen.inference ? program.predict : program.train) = generate(stage, "kernels");
    if (chosen.inference)
      return program;
    if (auto loss = mainFunction(stage)->getAttrOfType<StringAttr>(attr::loss))
      program.loss = loss.str();
    if (auto guess = main->getAttrOfType<StringAttr>(attr::guessedLoss))
      program.guessedLoss = guess.str();
    program.hasMicroStatistics = main->hasAttr(attr::microStatistics);
    if (OwningOpRef<ModuleOp> preparation = planPreparation(stage))
      program.prepare = generate(*preparation, "preparation");
    return program;
  }

  /// A function beside the training step, over the same state.
  OwningOpRef<ModuleOp> compileCompanion(FunctionKind kind) {
    Model::Request request{
        .kind = kind, .training = main, .watchers = {.dumpFolder = amongDumps(folderOf(kind))}};
    OwningOpRef<ModuleOp> compiled;
    try {
      compiled = lowerQuietly(request);
    } catch (const Rejection &rejection) {
      throw InputError(text("in evaluation mode: ", rejection.what()));
    }
    if (exceedsLimit(*compiled))
      shrinkBatch(request, compiled);
    checkStateLiesAlike(*compiled, main);
    return compiled;
  }

  /// Its warnings are those of the training step over again.
  OwningOpRef<ModuleOp> lowerQuietly(const Model::Request &request) {
    OwningOpRef<ModuleOp> module = model.lower(chosen, request);
    model.diagnostics.take();
    return module;
  }

  /// The optimizer's state stays on the devices meanwhile.
  int64_t peakBytesOf(ModuleOp companion) const {
    int64_t peak = 0;
    for (auto [own, trained] : llvm::zip(stagesOf(companion), stagesOf(main))) {
      MemoryPlan plan(own, target);
      peak = std::max(peak,
                      plan.peakBytes - plan.sharedBytes + MemoryPlan(trained, target).sharedBytes);
    }
    return peak;
  }

  bool exceedsLimit(ModuleOp companion) const {
    return chosen.memoryLimit && peakBytesOf(companion) > *chosen.memoryLimit;
  }

  /// Evaluation and prediction may need more than training, as for whole logits.
  void shrinkBatch(Model::Request request, OwningOpRef<ModuleOp> &compiled) {
    int64_t rows = integerAttr(mainFunction(stagesOf(*compiled).front()), attr::rows, 1);
    while (exceedsLimit(*compiled) && rows > chosen.mesh->dataRanks()) {
      request.rows = ceilDiv(rows, 2);
      try {
        compiled = lowerQuietly(request);
      } catch (const Rejection &) {
        break;
      }
      rows = *request.rows;
    }
    StringRef flag = request.kind == FunctionKind::Evaluate ? "--eval-data" : "--predict";
    Location nowhere = UnknownLoc::get(&model.context);
    if (exceedsLimit(*compiled))
      emitWarning(nowhere) << flag << " would need " << formatBytes(peakBytesOf(*compiled))
                           << " on each device, which is above --memory-limit";
    else
      emitRemark(nowhere) << flag << " will run in batches of " << rows
                          << ", to stay under --memory-limit";
    model.diagnostics.report();
  }

  Model &model;
  ModuleOp main;
  const ProgramOptions &chosen;
  Target target;
  fs::path dumps;
};

} // namespace

program::Program generateProgram(Model &model, ModuleOp main, FunctionKind kind,
                                 const Options &options) {
  Generator generator(model, main, options);
  if (kind == FunctionKind::Complete)
    generator.preferQuickCompilation();
  return generator.run(/*hasCompanions=*/kind == FunctionKind::Train);
}

} // namespace acc
