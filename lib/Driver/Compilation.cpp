#include "Compilation.h"

#include "package/Generation.h"
#include "planner/Presets.h"
#include "report/Report.h"

namespace acc {

Compilation::Compilation(Model &model, Options &options, Model::Request main)
    : model(model), options(options), main(std::move(main)), hardware(hardwareOf(options.program)) {
}

void Compilation::search() {
  ProgramOptions &chosen = options.program;
  ProgramOptions alone = chosen;
  alone.mesh = Mesh();
  alone.pins.clear();
  Workload work(*model.compile(alone, {.kind = main.kind, .lastPhase = "simplify"}));
  chosen.dims = alone.dims;

  std::optional<Trial> best;
  Messages remarks;
  trials = searchPlans(chosen, work, hardware, [&](const ProgramOptions &candidate) -> Trial {
    return tryOut(candidate, best, remarks);
  });
  chosen = trials.front().options;
  chosen.gradAccumIsGiven = true;
  keepBest(remarks);
}

Trial Compilation::tryOut(const ProgramOptions &candidate, std::optional<Trial> &best,
                          Messages &remarks) {
  try {
    OwningOpRef<ModuleOp> compiled = model.lower(candidate, main);
    Messages said = model.diagnostics.take();
    Trial trial{candidate, MemoryPlan(*compiled, Target::of(candidate.arch)).peakBytes,
                simulate(*compiled, hardware)};
    if (!best || trial.beats(*best)) {
      best = trial;
      module = std::move(compiled);
      remarks = std::move(said);
    }
    return trial;
  } catch (const Rejection &rejection) {
    return {.options = candidate, .refusal = rejection.what(), .refusingPhase = rejection.phase};
  }
}

void Compilation::keepBest(const Messages &remarks) {
  // The trials ran unwatched.
  if (!options.emit.empty() || !options.dumpFolder.empty() || !options.report.empty())
    module = nullptr;
  else
    model.diagnostics.report(remarks);
}

void Compilation::chooseSchedule() {
  // In a larger program, or a script's, the first schedule that fits will do.
  constexpr int64_t mostOpsCompared = 20'000;
  ProgramOptions candidate = options.program;
  // That gives the symbolic dimensions their sizes.
  model.compile(candidate, {.kind = main.kind, .lastPhase = "simplify"});
  std::optional<Trial> best;
  Messages remarks;
  for (StringRef schedule : pipelineSchedules) {
    bool isScript = main.kind == FunctionKind::Complete;
    // A script's weights have their stages before it trains.
    if (isScript && schedule == "interleaved")
      continue;
    candidate.pipelineSchedule = schedule;
    if (!tryOut(candidate, best, remarks).refusal.empty())
      break;
    int64_t ops = 0;
    module->walk([&](Costed) { ++ops; });
    if (best->fits() && (isScript || ops > mostOpsCompared))
      break;
  }
  if (!best)
    return;
  options.program = best->options;
  keepBest(remarks);
}

ModuleOp Compilation::lower() {
  if (const ProgramOptions &chosen = options.program;
      !module && chosen.mesh->pp > 1 && chosen.gradAccum > 1 && chosen.pipelineSchedule.empty())
    chooseSchedule();
  Model::Request watched = main;
  watched.lastPhase = options.emit;
  watched.watchers.dumpFolder = options.dumpFolder;
  if (!options.report.empty())
    watched.watchers.afterPass = [this](Pass *pass, ModuleOp after) { history.add(pass, after); };
  if (!module)
    module = model.compile(options.program, watched);
  return *module;
}

Plan Compilation::plan() const {
  Plan plan(*module, options.program);
  plan.forecast = simulate(*module, hardware);
  plan.trials = trials;
  return plan;
}

std::string Compilation::report(const Plan &plan) const {
  return renderReport({options.model.filename(),
                       options.settings.explain(options.program.toFlags()), plan, *module, hardware,
                       history});
}

program::Program Compilation::generate() {
  return generateProgram(model, *module, main.kind, options);
}

} // namespace acc
