#include "acc/Driver/Driver.h"

#include "Compilation.h"
#include "Defaults.h"
#include "package/Computation.h"
#include "package/Outputs.h"
#include "package/Packaging.h"
#include "planner/Remedies.h"
#include "serve/Service.h"

#include "acc/IR/Stages.h"
#include "acc/Support/Cache.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc {
namespace {

namespace fs = std::filesystem;

void completeOptions(Options &options, const Source &source) {
  chooseOutputs(options, source);
  if (options.emit == stablehloForm)
    options.program.arch = portableArch;
  chooseMachine(options.program);
  requirePlanToReport(options);
  chooseMesh(options.program, /*resizes=*/options.specialise);
  applyBatchRule(options, source);
  options.settings.report("acc-compile", options.explain);
  chooseBatch(options.program, source);
  // Nothing is known to be wrong, so --strict lets it pass.
  if (std::string hidden = source.blindSpots(); !hidden.empty() && !options.program.inference)
    llvm::errs() << "acc-compile: warning: " << hidden << "\n";
}

void showPlan(const Options &options, const Compilation &compilation, const Plan &plan) {
  if (options.explain)
    llvm::outs() << options.settings.explain(options.program.toFlags()) << plan.explanation();
  else if (!options.specialise)
    llvm::errs() << options.model.filename().string() << "\n" << plan.summary();
  llvm::outs().flush();
  if (!options.report.empty())
    writeFile(options.report, compilation.report(plan));
}

void requireFit(const Plan &plan, Model &model, const Model::Request &main) {
  const ProgramOptions &chosen = plan.options;
  if (!chosen.memoryLimit || plan.memory.peakBytes <= *chosen.memoryLimit)
    return;
  throw InputError(explainRefusal(
      chosen, plan.memory, [&](const ProgramOptions &other) -> std::optional<int64_t> {
        try {
          return MemoryPlan(*model.lower(other, main), Target::of(other.arch)).peakBytes;
        } catch (const Rejection &) {
          return std::nullopt;
        }
      }));
}

void package(const Options &options, Model &model, Compilation &compilation) {
  findRuntime(options.program.target);
  SmallVector<StateOp> weights = findWeights(stagesOf(compilation.lower()).front(), *model.source);
  model.diagnostics.report();
  writeExecutable(options, *model.source, weights, compilation.generate());
  std::vector<std::string> command{
      "acc-launch", (options.output.has_parent_path() ? "" : "./") + options.output.string(),
      "--data", "FILE"};
  if (options.program.inference)
    command.insert(command.end(), {"--predict", "OUT.npz"});
  llvm::errs() << "Wrote " << options.output.string() << "; run it with: " << shellCommand(command)
               << "\n";
}

/// `original` is the executable that is being specialised, or null.
void compileFile(Options &options, const program::Bundle *original) {
  const ProgramOptions &chosen = options.program;
  Model model(
      [&](MLIRContext &context) {
        return original
                   ? Source::restore(original->get(program::section::source), context)
                   : Source::open(options.model, context, {options.inputShapes, !chosen.inference});
      },
      options.strict);
  completeOptions(options, *model.source);
  Model::Request main{.kind = chosen.inference ? FunctionKind::Predict : FunctionKind::Train,
                      .scalesLoss = !chosen.inference && chosen.mixedPrecision == "fp16"};
  Compilation compilation(model, options, main);
  if (chosen.strategy == "auto")
    compilation.search();
  if (ModuleOp module = compilation.lower(); !options.emit.empty()) {
    llvm::outs() << (options.emit == stablehloForm ? exportComputation(module).stablehlo
                                                   : printModule(module));
    return;
  }

  Plan plan = compilation.plan();
  showPlan(options, compilation, plan); // That helps most when it does not fit.
  requireFit(plan, model, main);
  if (!options.explainJson.empty())
    writeFile(options.explainJson, printJson(plan.toJson(), 2) + "\n");
  if (options.planOnly)
    return;
  if (!original)
    return package(options, model, compilation);
  trimCache("programs");
  fs::create_directories(fs::absolute(options.output).parent_path());
  writeFile(options.output, program::serialize(compilation.generate()));
}

} // namespace

void runCompiler(std::span<const std::string> words) {
  Options options;
  options.parse(words);
  if (options.listOps) {
    llvm::outs() << join(supportedOps(), "\n") << "\n";
    return;
  }
  if (options.serve)
    return serveScript();
  if (options.model.extension() == ".py")
    throw InputError(text("a script is compiled as it runs: acc-launch ", options.model.string()));
  std::optional<program::Bundle> original;
  if (options.specialise) {
    if (options.output.empty())
      throw InputError("--specialise needs -o FILE");
    original.emplace(options.model);
    if (!original->isOfThisBuild() && !options.rebuild)
      throw InputError(text(options.model.string(),
                            " is from another build of acc; start it with "
                            "acc-launch, which rebuilds it, or compile the model again"));
    options.program = {}; // Or a flag that may be repeated would count twice.
    options.parse(original->words(program::section::flags));
    options.parse(words);
  }
  compileFile(options, original ? &*original : nullptr);
}

} // namespace acc
