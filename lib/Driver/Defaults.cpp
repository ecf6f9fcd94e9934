#include "Defaults.h"

#include "planner/Presets.h"

#include "acc/Codegen/Codegen.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "acc/Target/Gpus.h"
#include "acc/Target/Tpus.h"

namespace acc {

constexpr int64_t defaultBatchSize = 32;
constexpr int64_t defaultCpuRanks = 2;
/// What a plan leaves of a GPU for the context and the libraries' code.
constexpr int64_t cudaProcessBytes = int64_t{2} << 30;

/// Returns the devices that a machine usually has.
static int64_t choosePlugin(ProgramOptions &options) {
  options.target = options.target.empty() ? "pjrt" : options.target;
  if (options.target != "pjrt" && options.target != "tpu")
    throw InputError(text(options.pjrtPlugin.empty() ? "StableHLO" : "--pjrt-plugin",
                          " is for --target pjrt, and not ", options.target));
  auto refuse = [&](bool isAsked, std::string_view what, std::string_view advice) {
    if (isAsked)
      throw InputError(text("--target ", options.target, " has no ", what, "; ", advice));
  };
  const char *whyNoPlan = "the plugin plans the memory and the time, so choose a strategy and "
                          "--recompute blocks yourself";
  refuse(!options.arch.empty() && options.arch != portableArch, "--arch", "the plugin finds it");
  refuse(!options.decomposed.empty(), "--decompose", "the plugin chooses its libraries");
  refuse(options.strategy == "pp" || (options.mesh && options.mesh->pp > 1), "pipelines (pp)",
         "use fsdp or tp");
  refuse(options.offload != "none" || options.offloadsActivations || !options.offloadFolder.empty(),
         "--offload", "use --strategy fsdp and --recompute blocks");
  refuse(options.mixedPrecision == "fp8", "--mixed-precision fp8", "use bf16");
  refuse(options.strategy == "auto", "--strategy auto", whyNoPlan);
  refuse(options.recompute == "auto", "--recompute auto", whyNoPlan);
  refuse(options.memoryLimit.has_value(), "--memory-limit", whyNoPlan);
  refuse(!options.hardware.empty(), "--hardware", whyNoPlan);
  if (std::error_code missing; !options.pjrtPlugin.empty() && !environment("ACC_PJRT_PLUGIN") &&
                               !std::filesystem::exists(options.pjrtPlugin, missing))
    throw InputError(text("--pjrt-plugin: there is no file ", options.pjrtPlugin,
                          "; for another machine, leave it out, and set ACC_PJRT_PLUGIN there"));
  options.arch = portableArch;
  return options.target == "tpu" ? std::max<int64_t>(countTpus(), 1) : 1;
}

/// Likewise.
static int64_t chooseProcessor(ProgramOptions &options) {
  bool namesGpu = options.arch.starts_with("sm_");
  bool namesCpu = options.target == "cpu" || options.arch.starts_with("x86");
  Gpus gpus = namesCpu ? Gpus() : findGpus();
  if (options.target.empty())
    options.target = namesGpu || gpus.count > 0 ? "cuda" : "cpu";
  bool isCuda = options.target == "cuda";
  if (isCuda && options.arch.empty() && gpus.count > 0)
    requireSupported(gpus.arch);
  if (options.arch.empty())
    options.arch = !isCuda ? hostArch() : gpus.count > 0 ? gpus.arch : "sm_90";
  if (!isSupported({isCuda, options.arch}))
    throw InputError(text("--arch ", options.arch, " is not supported for --target ",
                          options.target, "; use ",
                          isCuda ? "sm_80 or later" : "x86-64-v3 or x86-64-v4"));
  if (isCuda && options.mixedPrecision == "fp8" && capabilityOf(options.arch) < 89)
    throw InputError(
        text("--mixed-precision fp8 needs a GPU of sm_89 or later, such as an H100 or an "
             "L40S, and not ",
             options.arch, "; use --mixed-precision bf16"));
  if (isCuda && gpus.arch == options.arch && !options.gpuBytes)
    options.gpuBytes = gpus.memoryBytes;
  options.limitIsImplied = isCuda && !options.memoryLimit && options.hardware.empty();
  if (options.limitIsImplied && options.gpuBytes)
    options.memoryLimit = *options.gpuBytes - std::min(cudaProcessBytes, *options.gpuBytes / 8);
  return isCuda ? std::max<int64_t>(gpus.count, 1) : defaultCpuRanks;
}

void chooseMachine(ProgramOptions &options) {
  bool usesPlugin = options.target == "pjrt" || options.target == "tpu" ||
                    options.arch == portableArch || !options.pjrtPlugin.empty();
  int64_t onMachine = usesPlugin ? choosePlugin(options) : chooseProcessor(options);
  bool isSingle = options.strategy == "single";
  if (!options.devices && options.mesh)
    options.devices = options.mesh->devices();
  if (!options.devices)
    options.devices =
        isSingle || (options.inference && options.strategy != "tp" && options.strategy != "pp")
            ? 1
            : options.machines.value_or(1) * onMachine;
  if (isSingle && *options.devices > 1)
    throw InputError(text("--strategy single runs on one device, but --devices is ",
                          *options.devices, "; for several, compile with --strategy ddp or fsdp"));
  if (*options.devices % options.machines.value_or(1) != 0)
    throw InputError(text(*options.devices, " devices cannot be divided evenly among ",
                          *options.machines, " machines"));
  bool fitsToLimit = options.strategy == "auto" || options.recompute == "auto";
  if (!options.memoryLimit && (fitsToLimit || !options.hardware.empty()))
    options.memoryLimit = std::llround(hardwareOf(options).memoryBytes);
}

void requirePlanToReport(const Options &options) {
  if (!options.report.empty() && Target::of(options.program.arch).hasOwnCompiler)
    throw InputError(text("--target ", options.program.target,
                          " has no --report, since the plugin "
                          "plans the memory and the time; --explain shows the sharding"));
}

static int64_t usualBatchSize(const Source &source) {
  return std::max<int64_t>(source.fixedBatch().value_or(defaultBatchSize), 1);
}

void applyBatchRule(Options &options, const Source &source) {
  config::Settings &settings = options.settings;
  if (settings.batch.isEmpty())
    return;
  ProgramOptions &program = options.program;
  int64_t dataRanks = program.mesh ? program.mesh->dataRanks() : *program.devices;
  config::BatchRule::Batch batch = settings.batch.apply(dataRanks, usualBatchSize(source));
  if (batch.rows > largestSize)
    throw InputError(text(settings.batch.source, ": a batch of ", batch.sum, " is too large"));
  program.batchSize = batch.rows;
  settings.own.push_back({"--batch-size", text(batch.rows), settings.batch.source});
  if (std::ranges::count(settings.given, "--grad-accum", &config::Setting::name) == 0) {
    program.gradAccum = batch.steps;
    program.gradAccumIsGiven = batch.steps > 1;
    settings.own.push_back({"--grad-accum", text(batch.steps), settings.batch.source});
  }
  settings.batchSum = batch.sum;
}

void chooseBatch(ProgramOptions &options, const Source &source) {
  if (std::string reason = source.whyNoBatch(); !reason.empty()) {
    if (!options.inference)
      throw InputError("the model cannot be trained: " + reason);
    if (*options.devices > 1)
      throw InputError("the model cannot be divided among --devices: " + reason);
  }
  if (options.inference && (!options.loss.empty() || options.gradAccum > 1 ||
                            !options.train.empty() || !options.freeze.empty()))
    throw InputError("--loss, --grad-accum, --train and --freeze mean nothing with --inference");
  if (options.inference && (options.recompute != "none" || options.offload == "optimizer"))
    throw InputError("--recompute and --offload optimizer mean nothing with --inference");
  if (!options.offloadFolder.empty() && options.offload == "none" && !options.offloadsActivations &&
      options.strategy != "auto")
    throw InputError("--offload-dir says where offloaded state goes, but nothing is offloaded; add "
                     "--offload optimizer or params");

  options.batchSize = options.batchSize.value_or(usualBatchSize(source));
  if (options.gradAccum > *options.batchSize)
    throw InputError(text("--grad-accum ", options.gradAccum, " cannot divide a batch of ",
                          *options.batchSize, " rows; raise --batch-size"));
  if (!options.gradAccumIsGiven && !options.inference && options.mesh)
    options.gradAccum = usualMicroBatches(*options.mesh, *options.batchSize);
  std::vector<std::string> known = source.symbolicDims();
  for (const auto &[name, size] : options.dims)
    if (!llvm::is_contained(known, name))
      throw InputError(
          text("--dim ", name, ": besides the batch, which --batch-size sets, the model's ",
               "symbolic dimensions are: ", known.empty() ? "none" : join(known, ", ")));
}

} // namespace acc
