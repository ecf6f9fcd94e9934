#include "Generation.h"

#include "KernelSamples.h"
#include "MemoryPlan.h"
#include "Preparation.h"

#include "acc/Codegen/Codegen.h"
#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/IR/Training.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc {

namespace {

namespace fs = std::filesystem;

void checkStateLiesAlike(ModuleOp companion, ModuleOp training) {
  for (auto [stage, trainedStage] : llvm::zip(stagesOf(companion), stagesOf(training))) {
    SymbolTable trained(trainedStage);
    for (StateOp state : stage.getOps<StateOp>())
      if (auto same = trained.lookup<StateOp>(state.getSymName());
          state.getKind() != StateKind::Moment &&
          (!same || same.getType() != state.getType() ||
           same->getAttr(attr::offsets) != state->getAttr(attr::offsets)))
        throw RunError(text("'", state.getSymName().str(),
                            "' moved in evaluation mode, which is a fault in acc"));
  }
}

class Generator {
public:
  Generator(Model &model, ModuleOp main, const Options &options)
      : model(model), main(main), chosen(options.program), dumps(options.dumpFolder) {}

  program::Program run() {
    auto stages = llvm::map_to_vector<0>(stagesOf(main),
                                         [&](ModuleOp stage) { return generateStage(stage); });
    if (!chosen.inference)
      for (auto [kind, role] : {std::pair(FunctionKind::Evaluate, &program::Program::evaluate),
                                {FunctionKind::Predict, &program::Program::predict}}) {
        OwningOpRef<ModuleOp> companion = compileCompanion(kind);
        for (auto [program, stage] : llvm::zip(stages, stagesOf(*companion)))
          program.*role = generate(stage, folderOf(kind) / "kernels");
      }
    program::Program first = std::move(stages.front());
    llvm::move(llvm::drop_begin(stages), std::back_inserter(first.laterStages));
    first.samples = generateSamples(model.context, chosen);
    return first;
  }

private:
  static fs::path folderOf(FunctionKind companion) {
    return companion == FunctionKind::Evaluate ? "evaluate" : "predict";
  }

  fs::path amongDumps(const fs::path &folder) const { return dumps.empty() ? "" : dumps / folder; }

  program::Function generate(ModuleOp stage, const fs::path &folder) {
    FailureOr<program::Function> function =
        emitFunction(stage, {chosen.target == "cuda", chosen.arch},
                     amongDumps(stageOf(stage) ? folder / stage.getSymName()->str() : folder));
    if (failed(function))
      throw RunError("a kernel could not be generated:\n" + model.diagnostics.takeErrors());
    return std::move(*function);
  }

  /// With its main function.
  program::Program generateStage(ModuleOp stage) {
    program::Program program{.target = chosen.target,
                             .arch = chosen.arch,
                             .strategy = chosen.strategy,
                             .optimizer = chosen.optimizer,
                             .mesh = emitMesh(stage),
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
        .training = main, .kind = kind, .watchers = {.dumpFolder = amongDumps(folderOf(kind))}};
    OwningOpRef<ModuleOp> compiled = model.tryToCompile(chosen, request);
    // Its warnings are those of the training step over again.
    std::string errors = model.diagnostics.takeErrors();
    if (!compiled)
      throw InputError("in evaluation mode: " + errors);
    if (exceedsLimit(*compiled))
      shrinkBatch(request, compiled);
    checkStateLiesAlike(*compiled, main);
    return compiled;
  }

  bool exceedsLimit(ModuleOp module) const {
    return chosen.memoryLimit && MemoryPlan(module, chosen.target).peakBytes > *chosen.memoryLimit;
  }

  /// Evaluation and prediction may need more than training, as for whole logits.
  void shrinkBatch(Model::Request request, OwningOpRef<ModuleOp> &compiled) {
    int64_t rows = integerAttr(mainFunction(stagesOf(*compiled).front()), attr::rows, 1);
    while (exceedsLimit(*compiled) && rows > chosen.mesh->dataRanks()) {
      request.rows = ceilDiv(rows, 2);
      OwningOpRef<ModuleOp> smaller = model.tryToCompile(chosen, request);
      model.diagnostics.takeErrors();
      if (!smaller)
        break;
      compiled = std::move(smaller);
      rows = *request.rows;
    }
    StringRef flag = request.kind == FunctionKind::Evaluate ? "--eval-data" : "--predict";
    Location nowhere = UnknownLoc::get(&model.context);
    if (exceedsLimit(*compiled))
      emitWarning(nowhere) << flag << " would need "
                           << formatBytes(MemoryPlan(*compiled, chosen.target).peakBytes)
                           << " on each device, which is above --memory-limit";
    else
      emitRemark(nowhere) << flag << " will run in batches of " << rows
                          << ", to stay under --memory-limit";
    model.diagnostics.report();
  }

  Model &model;
  ModuleOp main;
  const ProgramOptions &chosen;
  fs::path dumps;
};

} // namespace

program::Program generateProgram(Model &model, ModuleOp main, const Options &options) {
  return Generator(model, main, options).run();
}

} // namespace acc
