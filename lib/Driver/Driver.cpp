#include "acc/Driver/Driver.h"

#include "Defaults.h"
#include "Generation.h"
#include "Outputs.h"
#include "Packaging.h"
#include "Plan.h"
#include "Remedies.h"
#include "ScriptFunction.h"
#include "report/Report.h"

#include "acc/IR/Stages.h"
#include "acc/Support/Cache.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc {

namespace {

namespace fs = std::filesystem;

class Compilation {
public:
  /// `original` is the executable that is being specialised, or null.
  Compilation(Options given, const program::Bundle *original)
      : options(std::move(given)), chosen(options.program), isSpecialising(original != nullptr),
        model(options, original) {}

  void run() {
    chooseOutputs(options, *model.source);
    completeOptions();
    // Nothing is known to be wrong, so --strict lets it pass.
    if (std::string hidden = model.source->blindSpots(); !hidden.empty() && !chosen.inference)
      llvm::errs() << "acc-compile: warning: " << hidden << "\n";
    if (chosen.strategy == "auto")
      search();
    if (!module)
      module = model.compile(chosen, {.lastPhase = options.emit, .watchers = watchers()});
    if (!options.emit.empty()) {
      llvm::outs() << printModule(*module);
      return;
    }
    reportPlan();
    if (options.planOnly)
      return;
    if (isSpecialising) {
      trimCache("programs");
      fs::create_directories(fs::absolute(options.output).parent_path());
      writeFile(options.output, program::serialize(generateProgram(model, *module, options)));
    } else {
      package();
    }
  }

private:
  void completeOptions() {
    chooseMachine(chosen);
    chooseMesh(chosen, isSpecialising);
    applyBatchRule(options, *model.source);
    options.settings.report("acc-compile", options.explain);
    chooseBatch(chosen, *model.source);
    hardware = Hardware::of(chosen);
  }

  Watchers watchers() {
    Watchers result{.dumpFolder = options.dumpFolder};
    if (!options.report.empty())
      result.afterPass = [this](Pass *pass, ModuleOp after) { history.add(pass, after); };
    return result;
  }

  /// Replaces the options with the best that the planner finds.
  void search() {
    ProgramOptions alone = chosen;
    alone.mesh = Mesh();
    alone.pins.clear();
    Workload work(*model.compile(alone, {.lastPhase = "simplify"}));
    chosen.dims = alone.dims;

    std::optional<Trial> best;
    Diagnostics::Remarks remarks;
    trials = searchPlans(chosen, work, hardware, [&](const ProgramOptions &candidate) {
      OwningOpRef<ModuleOp> compiled = model.tryToCompile(candidate, {});
      Diagnostics::Remarks said = model.diagnostics.takeRemarks();
      Trial trial = assess(candidate, *compiled, model.diagnostics.takeErrors(), hardware);
      if (!best || trial.beats(*best)) {
        best = trial;
        module = std::move(compiled);
        remarks = std::move(said);
      }
      return trial;
    });
    chosen = trials.front().options;
    chosen.gradAccumIsGiven = true;
    // The trials ran unwatched.
    if (!options.emit.empty() || !options.dumpFolder.empty() || !options.report.empty())
      module = nullptr;
    else
      model.diagnostics.report(remarks);
  }

  std::optional<int64_t> peakUnder(const ProgramOptions &other) {
    OwningOpRef<ModuleOp> trial = model.tryToCompile(other, {});
    model.diagnostics.takeErrors();
    return trial ? std::optional(MemoryPlan(*trial, other.target).peakBytes) : std::nullopt;
  }

  void reportPlan() {
    Plan plan(*module, chosen);
    plan.forecast = simulate(*module, *chosen.mesh, hardware);
    plan.trials = trials;
    std::string settings = options.settings.explain(chosen.toFlags());
    if (options.explain)
      llvm::outs() << settings << plan.explanation();
    else if (!isSpecialising)
      llvm::errs() << options.model.filename().string() << "\n" << plan.summary();
    llvm::outs().flush();
    // The page helps most when the plan does not fit.
    if (!options.report.empty())
      writeFile(options.report, renderReport({options.model.filename(), settings, plan, *module,
                                              hardware, history}));
    if (chosen.memoryLimit && plan.memory.peakBytes > *chosen.memoryLimit)
      throw InputError(explainRefusal(
          chosen, plan.memory, [&](const ProgramOptions &other) { return peakUnder(other); }));
    if (!options.explainJson.empty())
      writeFile(options.explainJson, plan.json());
  }

  void package() {
    findRuntime(chosen.target);
    SmallVector<StateOp> weights = findWeights(stagesOf(*module).front(), *model.source);
    model.diagnostics.report();
    writeExecutable(options, *model.source, weights, generateProgram(model, *module, options));
    std::vector<std::string> command{
        "acc-launch", (options.output.has_parent_path() ? "" : "./") + options.output.string(),
        "--data", "FILE"};
    if (chosen.inference)
      command.insert(command.end(), {"--predict", "OUT.npz"});
    llvm::errs() << "Wrote " << options.output.string()
                 << "; run it with: " << shellCommand(command) << "\n";
  }

  Options options;
  ProgramOptions &chosen;
  bool isSpecialising;
  Model model;
  Hardware hardware;
  std::vector<Trial> trials;
  PassHistory history;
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
    if (!original->isOfThisBuild() && !options.rebuild)
      throw InputError(text(options.model.string(),
                            " is from another build of acc; start it with "
                            "acc-launch, which rebuilds it, or compile the model again"));
    options.program = {}; // Or a flag that may be repeated would count twice.
    options.parse(original->words(program::section::flags));
    options.parse(words);
  }
  Compilation(std::move(options), original ? &*original : nullptr).run();
}

} // namespace acc
