#include "acc/Driver/Driver.h"

#include "Defaults.h"
#include "Diagnostics.h"
#include "Fitting.h"
#include "Packaging.h"
#include "Plan.h"
#include "Preparation.h"
#include "ScriptFunction.h"

#include "acc/Codegen/Codegen.h"
#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/IR/StateLayout.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "llvm/Support/SaveAndRestore.h"

namespace acc {

namespace {

namespace fs = std::filesystem;

/// Tried in turn for a symbolic dimension: a small model's position table may be short.
constexpr std::array<int64_t, 6> guessedSizes{128, 64, 32, 16, 8, 4};

class Compilation {
public:
  explicit Compilation(Options given)
      : options(std::move(given)), diagnostics(context, options.strict) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadAllAvailableDialects();
  }

  void run(const program::Bundle *original) {
    openSource(original);
    chooseMachine(options.program);
    chooseMesh(options.program, /*resizes=*/original != nullptr);
    applyBatchRule(options, *source);
    options.settings.report("acc-compile", options.explain);
    chooseBatch(options.program, *source);
    compileModule();
    if (!options.emit.empty()) {
      llvm::outs() << printModule(*module);
      return;
    }
    Plan plan(*module, options.program);
    reportPlan(plan);
    if (options.planOnly)
      return;

    if (original) {
      fs::create_directories(fs::absolute(options.output).parent_path());
      return writeFile(options.output,
                       program::serialize(generateProgram(), options.program.format));
    }
    findRuntime(options.program.target);
    SmallVector<StateOp> weights = findWeights(stagesOf(*module).front(), *source);
    diagnostics.report();
    writeExecutable(options, *source, weights, generateProgram());
    std::vector<std::string> command{
        "acc-launch", (options.output.has_parent_path() ? "" : "./") + options.output.string(),
        "--data", "FILE"};
    if (options.program.inference)
      command.insert(command.end(), {"--predict", "OUT.npz"});
    llvm::errs() << "Wrote " << options.output.string()
                 << "; run it with: " << shellCommand(command) << "\n";
  }

private:
  void openSource(const program::Bundle *original) {
    try {
      source = original ? Source::restore(original->get(program::section::source), context)
                        : Source::open(options.model, context, options.inputShapes);
    } catch (const InputError &error) {
      std::string details = diagnostics.takeErrors();
      throw InputError(error.what() + (details.empty() ? "" : ":\n" + details));
    }
  }

  FunctionKind mainKind() const {
    return options.program.inference ? FunctionKind::Predict : FunctionKind::Train;
  }

  /// The main function's dumps go in the folder itself.
  fs::path dumpFolder(FunctionKind kind, const fs::path &part = "") const {
    if (options.dumpFolder.empty())
      return {};
    return options.dumpFolder /
           (kind == mainKind()               ? ""
            : kind == FunctionKind::Evaluate ? "evaluate"
                                             : "predict") /
           part;
  }

  /// Imports the model and runs the pipeline, up to the phase of --emit. Null if it is rejected.
  OwningOpRef<ModuleOp> tryToCompile(FunctionKind kind, std::optional<int64_t> companionRows = {}) {
    const ProgramOptions &chosen = options.program;
    FunctionOptions function{kind, chosen.batchSize};
    if (kind != mainKind()) {
      // A whole batch may not fit, which is why there are micro-batches.
      function.rows = ceilDiv(*chosen.batchSize, chosen.gradAccum);
      for (ModuleOp stage : stagesOf(*module))
        function.reserved.push_back(
            stage->getAttrOfType<DictionaryAttr>(attr::arena).getAs<DenseI64ArrayAttr>("state")[1]);
      function.followsTraining = true;
      if (source->fixedBatch() == chosen.batchSize)
        function.rows = chosen.batchSize;
      if (companionRows)
        function.rows = companionRows;
    }
    OwningOpRef<ModuleOp> result =
        source->import({*function.rows, chosen.dims, kind == FunctionKind::Train});
    if (!result)
      return nullptr;
    if (function.followsTraining) {
      adoptTensorLayouts(*result, *module);
      adoptStages(*result, *module);
    }
    if (std::string reason = source->whyNoBatch(); !reason.empty()) {
      mainFunction(*result)->setAttr(attr::whyNoBatch, StringAttr::get(&context, reason));
      function.rows.reset();
    }
    PhaseRunner runner(*result, dumpFolder(kind));
    for (Phase &phase : buildPipeline(chosen, function)) {
      bool isLast = phase.name == options.emit;
      try {
        if (failed(runner.run(std::move(phase))))
          return nullptr;
      } catch (const RunError &error) {
        throw RunError(text(error.what(), ":\n", diagnostics.takeErrors()));
      }
      if (isLast)
        break;
    }
    return result;
  }

  /// A model that mixes its samples cannot have the micro-batches that a pipeline gets by default.
  OwningOpRef<ModuleOp> tryToCompileMain() {
    ProgramOptions &chosen = options.program;
    OwningOpRef<ModuleOp> result = tryToCompile(mainKind());
    if (result || chosen.gradAccumIsGiven || chosen.gradAccum == 1)
      return result;
    std::string reason = diagnostics.takeErrors();
    int64_t usual = std::exchange(chosen.gradAccum, 1);
    result = tryToCompile(mainKind());
    if (result)
      emitWarning(UnknownLoc::get(&context))
          << "the batch cannot be split into micro-batches, so the stages take turns instead of "
             "working at the same time: "
          << StringRef(reason).split(", so micro-batches").first;
    else
      chosen.gradAccum = usual;
    return result;
  }

  void compileModule() {
    std::map<std::string, int64_t> &dims = options.program.dims;
    std::vector<std::string> open = source->symbolicDims();
    std::erase_if(open, [&](const std::string &name) { return dims.contains(name); });
    // Exporters often give one length several names, so a size that was given is the best guess.
    SetVector<int64_t> guesses;
    guesses.insert_range(llvm::make_second_range(dims));
    guesses.insert_range(guessedSizes);

    std::string firstErrors;
    for (int64_t guess : guesses.getArrayRef().take_front(open.empty() ? 1 : guesses.size())) {
      for (const std::string &name : open)
        dims[name] = guess;
      module = tryToCompileMain();
      if (module) {
        if (!open.empty())
          emitRemark(UnknownLoc::get(&context))
              << "guessed " << guess << " for " << join(open, ", ")
              << "; the data corrects that at launch, and --dim NAME=SIZE sets it now";
        return diagnostics.report();
      }
      std::string errors = diagnostics.takeErrors();
      if (firstErrors.empty())
        firstErrors = open.empty() ? errors
                                   : text(errors, "\n(with a guess of ", guess, " for ",
                                          join(open, ", "), "; set it with --dim NAME=SIZE)");
    }
    throw InputError(firstErrors);
  }

  std::optional<int64_t> peakUnder(const ProgramOptions &other) {
    llvm::SaveAndRestore flags(options.program, other);
    llvm::SaveAndRestore noDumps(options.dumpFolder, fs::path());
    OwningOpRef<ModuleOp> trial = tryToCompile(mainKind());
    diagnostics.takeErrors();
    return trial ? std::optional(MemoryPlan(*trial, other.target).peakBytes) : std::nullopt;
  }

  bool exceedsLimit(const MemoryPlan &plan) const {
    return options.program.memoryLimit && plan.peakBytes > *options.program.memoryLimit;
  }

  void reportPlan(const Plan &plan) {
    if (options.explain)
      llvm::outs() << options.settings.explain(options.program.toFlags()) << plan.explanation();
    else if (!options.specialise)
      llvm::errs() << options.model.filename().string() << "\n" << plan.summary();
    llvm::outs().flush();
    if (exceedsLimit(plan.memory))
      throw InputError(explainRefusal(plan.options, plan.memory,
                                      [&](const ProgramOptions &other) { return peakUnder(other); }));
    if (!options.explainJson.empty())
      writeFile(options.explainJson, plan.json());
  }

  program::Function generate(ModuleOp compiled, FunctionKind kind,
                             const fs::path &dumps = "kernels") {
    FailureOr<program::Function> function =
        emitFunction(compiled, {options.program.target == "cuda", options.program.arch},
                     dumpFolder(kind, stageOf(compiled) ? dumps / compiled.getSymName()->str() : dumps));
    if (failed(function))
      throw RunError("a kernel could not be generated:\n" + diagnostics.takeErrors());
    return std::move(*function);
  }

  /// Evaluation and prediction may need more than training, as for whole logits. Their batches then
  /// shrink until they fit.
  void fitCompanion(FunctionKind kind, OwningOpRef<ModuleOp> &compiled) {
    const ProgramOptions &chosen = options.program;
    MemoryPlan plan(*compiled, chosen.target);
    if (!exceedsLimit(plan))
      return;
    int64_t rows = integerAttr(mainFunction(*compiled), attr::rows, 1);
    while (exceedsLimit(plan) && rows > chosen.mesh->dp * chosen.mesh->fsdp) {
      OwningOpRef<ModuleOp> smaller = tryToCompile(kind, rows = ceilDiv(rows, 2));
      diagnostics.takeErrors();
      if (!smaller)
        break;
      compiled = std::move(smaller);
      plan = {*compiled, chosen.target};
    }
    StringRef flag = kind == FunctionKind::Evaluate ? "--eval-data" : "--predict";
    if (exceedsLimit(plan))
      emitWarning(UnknownLoc::get(&context))
          << flag << " would need " << formatBytes(plan.peakBytes)
          << " on each device, which is above --memory-limit";
    else
      emitRemark(UnknownLoc::get(&context))
          << flag << " will run in batches of " << rows << ", to stay under --memory-limit";
    diagnostics.report();
  }

  /// A function beside the training step, over the same state.
  OwningOpRef<ModuleOp> compileCompanion(FunctionKind kind) {
    OwningOpRef<ModuleOp> compiled = tryToCompile(kind);
    // Its warnings are those of the training step over again.
    std::string errors = diagnostics.takeErrors();
    if (!compiled)
      throw InputError("in evaluation mode: " + errors);
    for (auto [stage, trainedStage] : llvm::zip(stagesOf(*compiled), stagesOf(*module))) {
      SymbolTable trained(trainedStage);
      for (StateOp state : stage.getOps<StateOp>())
        if (auto same = trained.lookup<StateOp>(state.getSymName());
            state.getKind() != StateKind::Moment &&
            (!same || same.getType() != state.getType() ||
             same->getAttr(attr::offsets) != state->getAttr(attr::offsets)))
          throw RunError(text("'", state.getSymName().str(),
                              "' moved in evaluation mode, which is a fault in acc"));
    }
    return compiled;
  }

  program::Program generateProgram() {
    auto stages = llvm::map_to_vector<0>(stagesOf(*module),
                                      [&](ModuleOp stage) { return generateStage(stage); });
    if (!options.program.inference)
      for (auto [kind, role] : {std::pair(FunctionKind::Evaluate, &program::Program::evaluate),
                                {FunctionKind::Predict, &program::Program::predict}}) {
        OwningOpRef<ModuleOp> companion = compileCompanion(kind);
        for (auto [program, stage] : llvm::zip(stages, stagesOf(*companion)))
          program.*role = generate(stage, kind);
      }
    program::Program first = std::move(stages.front());
    llvm::move(llvm::drop_begin(stages), std::back_inserter(first.laterStages));
    return first;
  }

  /// With its main function.
  program::Program generateStage(ModuleOp stage) {
    const ProgramOptions &chosen = options.program;
    program::Program program{.target = chosen.target,
                             .arch = chosen.arch,
                             .strategy = chosen.strategy,
                             .optimizer = chosen.optimizer,
                             .mesh = emitMesh(stage),
                             .dims = chosen.dims,
                             .state = emitState(stage)};
    if (chosen.inference) {
      program.predict = generate(stage, FunctionKind::Predict);
      return program;
    }
    if (auto loss = mainFunction(stage)->getAttrOfType<StringAttr>(attr::loss))
      program.loss = loss.str();
    program.train = generate(stage, FunctionKind::Train);
    if (OwningOpRef<ModuleOp> preparation = planPreparation(stage))
      program.prepare = generate(*preparation, FunctionKind::Train, "preparation");
    return program;
  }

  Options options;
  MLIRContext context;
  Diagnostics diagnostics;
  std::unique_ptr<Source> source;
  OwningOpRef<ModuleOp> module;
};

} // namespace

void runCompiler(std::span<const std::string> words) {
  Options options;
  options.parse(words);
  if (options.listOps) {
    llvm::outs() << join(supportedOps(), "\n") << "\n";
    return;
  }
  if (options.script)
    return compileScriptFunction(std::move(options));
  if (options.model.extension() == ".py")
    throw InputError(text("a script is compiled as it runs: acc-launch ", options.model.string()));
  std::optional<program::Bundle> original;
  if (options.specialise) {
    if (options.output.empty())
      throw InputError("--specialise needs -o FILE");
    original.emplace(options.model);
    options.program.format = program::formatOf(original->get(program::section::program));
    options.parse(original->words(program::section::flags));
    options.parse(words);
  }
  if (options.output.empty())
    options.output = options.model.stem();
  std::error_code missing;
  if (fs::equivalent(options.output, options.model, missing))
    throw InputError(text("-o ", options.output.string(), " would overwrite the model"));
  Compilation(std::move(options)).run(original ? &*original : nullptr);
}

} // namespace acc
