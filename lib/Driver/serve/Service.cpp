#include "serve/Service.h"

#include "Compilation.h"
#include "Defaults.h"
#include "package/Packaging.h"
#include "planner/Presets.h"
#include "report/Verdict.h"
#include "serve/Signature.h"

#include "acc/Codegen/Codegen.h"
#include "acc/Config/Config.h"
#include "acc/IR/Forms.h"
#include "acc/Passes/Passes.h"
#include "acc/Program/Requests.h"
#include "acc/Support/Cache.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Text.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include <csignal>
#include <malloc.h>
#include <unistd.h>

namespace acc {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Message, severity, source,
                                   text) // NOLINT(misc-use-internal-linkage)

namespace {

using request::Reply;

Options optionsOf(request::Words flags) {
  flags.emplace_back("--serve");
  Options options{.model = "script"};
  options.parse(flags);
  return options;
}

/// Refuses a malformed --shard before the script starts.
void checkPins(const ProgramOptions &options) {
  Model empty([](MLIRContext &) { return nullptr; }, /*strict=*/false);
  auto module = parseSourceString<ModuleOp>("func.func @step() { return }", &empty.context);
  Phase phase;
  phase.passes.push_back(
      createPinShardings({llvm::to_vector(options.pins), llvm::to_vector(options.mesh->axisNames()),
                          /*partial=*/true}));
  if (failed(PhaseRunner(*module).run(std::move(phase))))
    throw Rejection(empty.diagnostics.takeErrors());
}

Reply describe(const request::Describe &asked) {
  Options options = optionsOf(asked.flags);
  ProgramOptions &chosen = options.program;
  int64_t givenLimit = chosen.memoryLimit.value_or(INT64_MAX);
  refuseToReplaceOtherKind("--report", options.report);
  chooseMachine(chosen);
  requirePlanToReport(options);
  if (chosen.target == "pjrt" && chosen.pjrtPlugin.empty() && !environment("ACC_PJRT_PLUGIN"))
    throw InputError("--target pjrt needs --pjrt-plugin FILE");
  double memory = std::min(hardwareOf(chosen).memoryBytes, static_cast<double>(givenLimit));
  // Until the script first trains, there is nothing to plan for. Shards take the least memory.
  if (chosen.strategy == "auto")
    chosen.strategy = chosen.mesh               ? chosen.mesh->strategy()
                      : chosen.sequenceParallel ? "tp"
                                                : "fsdp";
  chooseMesh(chosen, /*resizes=*/false);
  checkPins(chosen);
  return {{{"target", chosen.target},
           {"arch", chosen.arch},
           {"plugin", chosen.pjrtPlugin},
           {"has_own_compiler", Target::of(chosen.arch).hasOwnCompiler},
           {"strategy", chosen.strategy},
           {"devices", *chosen.devices},
           {"data_ranks", chosen.mesh->dataRanks()},
           {"mesh", chosen.mesh->str()},
           {"offload_dir", chosen.offloadFolder},
           {"memory_limit", givenLimit},
           {"memory", memory},
           {"skips_padding", Target::of(chosen.arch).skipsPadding},
           {"runtime", findRuntime(chosen.target).string()},
           {"ops", supportedOps()}}};
}

Reply translate(const request::Translate &asked) {
  config::Settings settings = config::translateFromCode(asked.config.dump(), asked.is_deepspeed);
  Reply reply{{{"flags", Json::array()}, {"variables", Json::object()}}};
  for (const config::Setting &setting : settings.own)
    reply.body["flags"].push_back(setting.word());
  for (const config::Setting &variable : settings.variables)
    reply.body["variables"][variable.name] = variable.value;
  for (const auto &[severity, lines] :
       {std::pair("note", settings.notes), {"warning", settings.warnings}})
    for (const std::string &line : lines)
      reply.body["diagnostics"].push_back(Message{severity, "", line});
  return reply;
}

/// Keeps a context, since a script asks for each new size, but only for a while: a context holds on
/// to every type and constant that it has seen.
class Importer {
public:
  Reply answer(const std::string &graph) {
    if (answers++ % answersForContext == 0)
      empty.emplace([](MLIRContext &) { return nullptr; }, /*strict=*/false);
    OwningOpRef<ModuleOp> module;
    try {
      module = Source::ofCaptured(graph, "script", empty->context)->import({});
    } catch (const InputError &) { // NOLINT(bugprone-empty-catch): that is the answer.
    }
    empty->diagnostics.takeErrors();
    Reply reply{{{"succeeds", static_cast<bool>(module)}, {"forms", Json::array()}}};
    if (auto forms =
            module ? mainFunction(*module)->getAttrOfType<ArrayAttr>(attr::forms) : nullptr)
      for (auto form : forms.getAsRange<ArrayAttr>())
        reply.body["forms"].push_back(describeForm(form));
    return reply;
  }

private:
  static constexpr int64_t answersForContext = 256;

  std::optional<Model> empty;
  int64_t answers = 0;
};

std::string explain(const Plan &plan) {
  const MemoryPlan &memory = plan.memory;
  std::string line = text("on each device, a function has ", formatBytes(memory.stateBytes),
                          " of the script's tensors");
  if (plan.isComplete())
    line += text(", ", formatBytes(memory.peakBytes - memory.stateBytes), " to work in, ",
                 plan.libraryCalls, " library calls, ", plan.kernelLaunches, " generated kernels");
  for (const auto &[collective, traffic] : plan.traffic)
    line += text(", ", traffic.calls, " ", collective, " sending ", formatBytes(traffic.bytes));
  if (memory.recomputedBlocks > 0)
    line += text(", ", memory.recomputedBlocks, " blocks recomputed");
  if (memory.hostBytes > 0)
    line += text(", ", formatBytes(memory.hostBytes), " on the host");
  return line;
}

class FunctionCompiler {
public:
  /// A reply is the same whether it comes from the cache or not.
  Reply answer(const request::Compile &asked, const std::string &graph) {
    Options options = optionsOf(asked.flags);
    chooseMachine(options.program);
    chooseMesh(options.program, /*resizes=*/false);
    std::string key =
        digestOf(text(printJson(asked), options.program.memoryLimit.value_or(0), graph));
    std::string entry = "scripts/" + key;
    bool isWatched = !options.dumpFolder.empty() || !options.report.empty();
    if (std::optional<std::string> cached = isWatched ? std::nullopt : readCached(entry, key)) {
      auto [body, program] = StringRef(*cached).split('\n');
      return {Json::parse(body), {program.str()}};
    }

    Reply reply = compile(options, asked, graph);
    ::malloc_trim(0);
    if (reply.attachments.empty() || isWatched)
      return reply;
    trimCache("scripts");
    if (!writeCached(entry, key, text(printJson(reply.body), '\n', reply.attachments.front())))
      reply.body["diagnostics"].push_back(
          Message{"warning", "", "cannot write to the cache; set ACC_CACHE_DIR to another folder"});
    reply.body["is_new"] = true;
    return reply;
  }

private:
  Reply compile(Options &options, const request::Compile &asked, const std::string &graph) {
    ProgramOptions &chosen = options.program;
    chosen.batchSize = chosen.batchSize.value_or(1);
    if (!chosen.gradAccumIsGiven && chosen.strategy != "auto")
      chosen.gradAccum = asked.micro_batches > 1
                             ? asked.micro_batches
                             : usualMicroBatches(*chosen.mesh, *chosen.batchSize);
    if (!options.dumpFolder.empty() && chosen.strategy != "auto")
      options.dumpFolder /= llvm::formatv("function-{0,0+2}", dumped++).str();

    Model model(
        [&](MLIRContext &context) { return Source::ofCaptured(graph, options.model, context); },
        options.strict);
    Messages said;
    model.diagnostics.listener = [&](const Message &message) { said.push_back(message); };
    Compilation compilation(model, options,
                            {.kind = FunctionKind::Complete, .scalesLoss = asked.scales_loss});
    Reply reply;
    try {
      reply = chosen.strategy == "auto" ? search(compilation, options, said)
                                        : generate(compilation, options, said);
    } catch (const Rejection &rejection) {
      return {{{"rejected", rejection.reasons}}};
    }
    reply.body["diagnostics"] = said;
    return reply;
  }

  /// The options that are best for this function, which the rest of the script will have too.
  static Reply search(Compilation &compilation, const Options &options, Messages &said) {
    compilation.search();
    ArrayRef<Trial> trials = compilation.trials;
    std::string verdict = summarizeTrials(trials) + (options.explain ? explainTrials(trials) : "");
    said = {{"note", "", "--strategy auto " + StringRef(verdict).rtrim().str()}};
    const ProgramOptions &best = options.program;
    request::Words flags{"--strategy=" + best.strategy, "--mesh=" + best.mesh->str(),
                         "--offload=" + best.offload};
    if (best.sequenceParallel)
      flags.emplace_back("--sequence-parallel");
    if (!best.pipelineSchedule.empty())
      flags.push_back("--pipeline-schedule=" + best.pipelineSchedule);
    // Otherwise a later model may still ask for checkpoints.
    if (best.recompute != "none")
      flags.push_back("--recompute=" + best.recompute);
    return {{{"flags", flags}, {"micro_batches", best.gradAccum}}};
  }

  Reply generate(Compilation &compilation, const Options &options, Messages &said) {
    ModuleOp module = compilation.lower();
    if (options.explain)
      said.push_back({"note", "", explain(compilation.plan())});
    if (!options.report.empty())
      if (Plan plan = compilation.plan(); plan.forecast.seconds > reportedSeconds) {
        reportedSeconds = plan.forecast.seconds;
        writeFile(options.report, compilation.report(plan));
      }
    program::Program program = compilation.generate();
    Reply reply{describeSignature(module, program), {program::serialize(program)}};
    reply.body["work_bytes"] = program.train->arenaBytes;
    reply.body["seconds"] = simulate(module, hardwareToScheduleFor(options.program)).seconds;
    return reply;
  }

  int64_t dumped = 0;
  /// The report is of the longest function.
  double reportedSeconds = 0;
};

} // namespace

void serveScript() {
  Connection script(Descriptor(STDIN_FILENO), "the script");
  script.endWithPeer();
  std::signal(SIGTERM, SIG_IGN); // Slurm sends it to every process, and the script may go on.
  FunctionCompiler compiler;
  Importer importer;
  request::Server server(script);
  server.on<request::Import>(
      [&](const auto &, auto &parts) { return importer.answer(parts.at(0)); });
  server.on<request::Describe>([](const auto &asked, auto &) { return describe(asked); });
  server.on<request::Translate>([](const auto &asked, auto &) { return translate(asked); });
  server.on<request::Compile>(
      [&](const auto &asked, auto &parts) { return compiler.answer(asked, parts.at(0)); });
  for (;;)
    server.answerNext();
}

} // namespace acc
