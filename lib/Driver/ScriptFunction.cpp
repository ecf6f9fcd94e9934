#include "ScriptFunction.h"

#include "Defaults.h"
#include "KernelSamples.h"
#include "Packaging.h"
#include "PhaseRunner.h"
#include "Plan.h"
#include "ScriptLayout.h"
#include "planner/Verdict.h"

#include "acc/Codegen/Codegen.h"
#include "acc/IR/Module.h"
#include "acc/IR/Script.h"
#include "acc/IR/Stages.h"
#include "acc/Passes/Passes.h"
#include "acc/Support/Cache.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "llvm/Support/FormatVariadic.h"

#include <csignal>
#include <iostream>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

namespace acc {

namespace {

namespace json = llvm::json;

json::Object describeMachine(const ProgramOptions &options, std::optional<int64_t> givenLimit) {
  json::Array axes;
  for (auto [name, size] : options.mesh->layout())
    axes.push_back(json::Array{name, size});
  return json::Object{{"target", options.target},
                      {"arch", options.arch},
                      {"strategy", options.strategy},
                      {"devices", *options.devices},
                      {"axes", std::move(axes)},
                      {"memory_limit", givenLimit},
                      {"runtime", findRuntime(options.target).string()},
                      {"ops", supportedOps()}};
}

std::string explain(const Plan &plan) {
  const MemoryPlan &memory = plan.memory;
  std::string line =
      text(formatBytes(memory.stateBytes), " of the script's tensors, ",
           formatBytes(memory.peakBytes - memory.stateBytes), " to work in, ", plan.libraryCalls,
           " library calls, ", plan.kernelLaunches, " generated kernels");
  for (const auto &[collective, traffic] : plan.traffic)
    line += text(", ", traffic.calls, " ", collective, " sending ", formatBytes(traffic.bytes));
  if (memory.recomputedBlocks > 0)
    line += text(", ", memory.recomputedBlocks, " blocks recomputed");
  if (memory.hostBytes > 0)
    line += text(", ", formatBytes(memory.hostBytes), " on the host");
  return line;
}

class ScriptCompilation {
public:
  ScriptCompilation(Options &options, MLIRContext &context, Diagnostics &diagnostics)
      : options(options), chosen(options.program), context(context), diagnostics(diagnostics),
        source(Source::ofScript(text(std::cin.rdbuf()), context)) {}

  /// The function's layout in a line of JSON, and then its program.
  std::string compile() {
    if (!chosen.gradAccumIsGiven && chosen.gradAccum == 1 && chosen.batchSize)
      chosen.gradAccum = usualMicroBatches(*chosen.mesh, *chosen.batchSize);
    OwningOpRef<ModuleOp> module = withFeasibleMicroBatches(
        chosen, diagnostics, [&] { return lower(chosen, {options.dumpFolder}); });
    if (!module)
      throw InputError(diagnostics.takeErrors());
    diagnostics.report();
    SmallVector<ModuleOp> stages = stagesOf(*module);
    program::Program program = generate(stages.front());
    for (ModuleOp stage : llvm::drop_begin(stages))
      program.laterStages.push_back(generate(stage));
    program.samples = generateSamples(context, chosen);
    json::Object described = describeScriptFunction(*module, program);
    if (options.explain)
      described["explanation"] = explain(Plan(*module, chosen));
    trimCache("scripts");
    return llvm::formatv("{0}\n", json::Value(std::move(described))).str() +
           program::serialize(program);
  }

  /// The options that are best for this function, which the rest of the script will have too.
  json::Object search() {
    chosen.batchSize = chosen.batchSize.value_or(1);
    ProgramOptions alone = chosen;
    alone.mesh = Mesh();
    alone.pins.clear();
    OwningOpRef<ModuleOp> simplified = lower(alone, {}, "simplify");
    if (!simplified)
      throw InputError(diagnostics.takeErrors());
    Hardware hardware = Hardware::of(chosen);
    std::vector<Trial> trials =
        searchPlans(chosen, Workload(*simplified), hardware, [&](const ProgramOptions &candidate) {
          OwningOpRef<ModuleOp> module = lower(candidate, {});
          return assess(candidate, *module, diagnostics.takeErrors(), hardware);
        });
    const Trial &best = trials.front();
    return json::Object{
        {"strategy", best.options.strategy},
        {"mesh", best.options.mesh->str()},
        {"sequence_parallel", best.options.sequenceParallel},
        {"grad_accum", best.options.gradAccum},
        {"recompute", best.options.recompute},
        {"explanation", summarizeTrials(trials) + (options.explain ? explainTrials(trials) : "")}};
  }

private:
  OwningOpRef<ModuleOp> lower(const ProgramOptions &with, const Watchers &watchers,
                              StringRef lastPhase = "") {
    OwningOpRef<ModuleOp> module = source->import({});
    if (!module)
      return nullptr;
    func::FuncOp function = mainFunction(*module);
    function.setName(scriptFunctionName);
    function->setAttr(attr::whyNoBatch, StringAttr::get(&context, "each input has its own rows"));
    if (failed(PhaseRunner(*module, watchers)
                   .run(buildPipeline(with, {FunctionKind::Script}), lastPhase)))
      return nullptr;
    return module;
  }

  program::Program generate(ModuleOp stage) {
    std::filesystem::path kernels =
        options.dumpFolder / "kernels" / stage.getSymName().value_or("").str();
    FailureOr<program::Function> function = emitFunction(
        stage, {chosen.target == "cuda", chosen.arch}, options.dumpFolder.empty() ? "" : kernels);
    if (failed(function))
      throw RunError("a kernel could not be generated");
    program::Program program{.target = chosen.target,
                             .arch = chosen.arch,
                             .strategy = chosen.strategy,
                             .mesh = emitMesh(stage),
                             .state = emitState(stage)};
    program.train.emplace(std::move(*function));
    return program;
  }

  const Options &options;
  ProgramOptions &chosen;
  MLIRContext &context;
  Diagnostics &diagnostics;
  std::unique_ptr<Source> source;
};

/// Refuses a malformed --shard before the script starts.
void checkPins(const ProgramOptions &options, MLIRContext &context, Diagnostics &diagnostics) {
  OpBuilder b(&context);
  OwningOpRef<ModuleOp> empty = ModuleOp::create(b.getUnknownLoc());
  b.setInsertionPointToStart(empty->getBody());
  auto main =
      func::FuncOp::create(b, empty->getLoc(), scriptFunctionName, b.getFunctionType({}, {}));
  b.setInsertionPointToStart(main.addEntryBlock());
  func::ReturnOp::create(b, main.getLoc());
  Phase phase;
  phase.passes.push_back(createPinShardings({llvm::to_vector(options.pins), options.mesh->axes()}));
  if (failed(PhaseRunner(*empty).run(std::move(phase))))
    throw InputError(diagnostics.takeErrors());
}

/// The script may be gone already, and then nobody reads the answer.
void endWithScript() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (pollfd answer{STDOUT_FILENO, 0}; ::poll(&answer, 1, 0) > 0)
    throw RunError("the script has ended");
}

} // namespace

void compileScriptFunction(Options options) {
  endWithScript();
  ProgramOptions &chosen = options.program;
  std::optional<int64_t> givenLimit = chosen.memoryLimit;
  chooseMachine(chosen);
  Hardware::of(chosen); // Refuses a bad --hardware before the script starts.
  // Until the script first trains, there is nothing to plan for. Shards take the least memory.
  if (options.model.empty() && chosen.strategy == "auto")
    chosen.strategy = chosen.mesh               ? chosen.mesh->strategy()
                      : chosen.sequenceParallel ? "tp"
                                                : "fsdp";
  chooseMesh(chosen, /*resizes=*/false);
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.loadAllAvailableDialects();
  Diagnostics diagnostics(context, options.strict);
  if (options.model.empty()) {
    checkPins(chosen, context, diagnostics);
    llvm::outs() << json::Value(describeMachine(chosen, givenLimit)) << "\n";
    return;
  }
  try {
    ScriptCompilation compilation(options, context, diagnostics);
    if (chosen.strategy == "auto")
      llvm::outs() << json::Value(compilation.search()) << "\n";
    else
      llvm::outs() << compilation.compile();
  } catch (const RunError &error) {
    throw RunError(text(error.what(), ":\n", diagnostics.takeErrors()));
  }
}

} // namespace acc
