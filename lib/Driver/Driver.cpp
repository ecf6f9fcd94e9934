#include "acc/Driver/Driver.h"

#include "Diagnostics.h"
#include "Gpus.h"
#include "Packaging.h"
#include "Pipeline.h"
#include "Plan.h"

#include "acc/Codegen/Codegen.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc {

namespace {

namespace fs = std::filesystem;

constexpr int64_t defaultBatchSize = 32;
constexpr int64_t defaultCpuRanks = 2;
/// Tried in turn for a symbolic dimension: a small model's position table may be short.
constexpr std::array<int64_t, 6> guessedSizes{128, 64, 32, 16, 8, 4};

void chooseMachine(ProgramOptions &options) {
  bool namesGpu = options.arch.starts_with("sm_");
  bool namesCpu = options.target == "cpu" || options.arch.starts_with("x86");
  Gpus gpus = namesCpu ? Gpus() : findGpus();
  if (options.target.empty())
    options.target = namesGpu || gpus.count > 0 ? "cuda" : "cpu";
  bool isCuda = options.target == "cuda";
  if (options.arch.empty())
    options.arch = !isCuda ? hostArch() : gpus.count > 0 ? gpus.arch : "sm_90";
  if (!isSupported({isCuda, options.arch}))
    throw InputError(text("--arch ", options.arch, " is not supported for --target ",
                          options.target, "; use ",
                          isCuda ? "sm_80 or later" : "x86-64-v3 or x86-64-v4"));
  if (isCuda && gpus.arch == options.arch && !options.memoryLimit)
    options.memoryLimit = gpus.memoryBytes;

  bool isSingle = options.strategy == "single";
  if (!options.devices)
    options.devices = isSingle ? 1 : isCuda ? std::max<int64_t>(gpus.count, 1) : defaultCpuRanks;
  if (isSingle && *options.devices > 1)
    throw InputError(text("--strategy single runs on one device, but --devices is ",
                          *options.devices, "; for several, compile with --strategy ddp or fsdp"));
}

void chooseBatch(ProgramOptions &options, const Source &source) {
  if (std::string reason = source.whyNoBatch(); !reason.empty())
    throw InputError("the model cannot be trained: " + reason);
  std::optional<int64_t> fixed = source.fixedBatch();
  options.batchSize = options.batchSize.value_or(fixed.value_or(defaultBatchSize));
  if (options.gradAccum > *options.batchSize)
    throw InputError(text("--grad-accum ", options.gradAccum, " cannot divide a batch of ",
                          *options.batchSize, " rows; raise --batch-size"));
  std::vector<std::string> known = source.symbolicDims();
  for (const auto &[name, size] : options.dims)
    if (!llvm::is_contained(known, name))
      throw InputError(
          text("--dim ", name, ": besides the batch, which --batch-size sets, the model's ",
               "symbolic dimensions are: ", known.empty() ? "none" : join(known, ", ")));
}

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
      return writeFile(options.output, program::serialize(generateProgram()));
    }
    findRuntime(options.program.target);
    SmallVector<StateOp> weights = findWeights(*module, *source);
    diagnostics.report();
    writeExecutable(options, *source, weights, generateProgram());
    std::vector<std::string> command{
        "acc-launch", (options.output.has_parent_path() ? "" : "./") + options.output.string(),
        "--data", "FILE"};
    llvm::errs() << "Wrote " << options.output.string()
                 << "; run it with: " << shellCommand(command) << "\n";
  }

private:
  void openSource(const program::Bundle *original) {
    try {
      source = original ? Source::restore(original->get(program::section::source), context)
                        : Source::open(options.model, context);
    } catch (const InputError &error) {
      std::string details = diagnostics.takeErrors();
      throw InputError(error.what() + (details.empty() ? "" : ":\n" + details));
    }
  }

  /// Imports the model and runs the pipeline, up to the phase of --emit.
  LogicalResult tryToCompile() {
    module = source->import({*options.program.batchSize, options.program.dims});
    if (!module)
      return failure();
    PhaseRunner runner(*module, options.dumpFolder);
    for (Phase &phase : buildPipeline(options.program)) {
      bool isLast = phase.name == options.emit;
      try {
        if (failed(runner.run(std::move(phase))))
          return failure();
      } catch (const RunError &error) {
        throw RunError(text(error.what(), ":\n", diagnostics.takeErrors()));
      }
      if (isLast)
        break;
    }
    return success();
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
      if (succeeded(tryToCompile())) {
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

  void reportPlan(const Plan &plan) const {
    if (options.explain)
      llvm::outs() << plan.explanation();
    else if (!options.specialise)
      llvm::errs() << options.model.filename().string() << "\n" << plan.summary();
    llvm::outs().flush();
    std::optional<int64_t> limit = options.program.memoryLimit;
    if (limit && plan.peakBytes > *limit)
      throw InputError(text("the plan needs ", formatBytes(plan.peakBytes),
                            " on each device, and "
                            "--memory-limit is ",
                            formatBytes(*limit), "; ",
                            2 * plan.stateBytes > plan.peakBytes
                                ? "most is state, which --strategy fsdp and more --devices divide"
                                : "most is activations, which --grad-accum divides"));
    if (!options.explainJson.empty())
      writeFile(options.explainJson, plan.json());
  }

  program::Program generateProgram() {
    const ProgramOptions &chosen = options.program;
    FailureOr<program::Program> program =
        emitProgram(*module, {chosen.target == "cuda", chosen.arch},
                    options.dumpFolder.empty() ? fs::path() : options.dumpFolder / "kernels");
    if (failed(program))
      throw RunError("a kernel could not be generated:\n" + diagnostics.takeErrors());
    program->strategy = chosen.strategy;
    program->optimizer = chosen.optimizer;
    program->dims = chosen.dims;
    return std::move(*program);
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
    llvm::outs() << join(supportedOnnxOps(), "\n") << "\n";
    return;
  }
  std::optional<program::Bundle> original;
  if (options.specialise) {
    if (options.output.empty())
      throw InputError("--specialise needs -o FILE");
    original.emplace(options.model);
    options.parse(storedFlags(*original));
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
