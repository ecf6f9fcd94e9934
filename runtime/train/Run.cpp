#include "train/Run.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "checkpoint/Replacement.h"
#include "checkpoint/Start.h"
#include "job/SharedFolder.h"
#include "job/Stop.h"
#include "observe/Metrics.h"
#include "observe/Trace.h"
#include "state/SaveModel.h"
#include "state/Weights.h"
#include "train/Adaptation.h"
#include "train/Predict.h"
#include "train/Specialise.h"
#include "train/Train.h"
#include "train/Trainer.h"

namespace fs = std::filesystem;

namespace acc::runtime {
namespace {

/// All that can be checked before any work is checked on making it.
class Run {
public:
  Run(Job &job, const Invocation &invocation)
      : job(job), name(invocation.executable.filename()), bundle(invocation.bundle),
        options(invocation.options) {
    const fs::path &executable = invocation.executable;
    const program::Program &compiled = invocation.compiled;
    if (!job.launched() && compiled.devices() > 1)
      throw InputError(text("this program runs on ", compiled.devices(),
                            " ranks; start it with the launcher:\n  acc-launch ",
                            shellCommand(std::array{executable.string()}), ' ',
                            shellCommand(invocation.words)));
    job.settleRanks(compiled.devices());

    plan = adaptToMachine(job, invocation);
    weights.emplace(plan->program(), bundle, options.weights);
    if (plan->predict)
      prediction.emplace(plan->predict->function, plan->predict->dataset->rows());
    if (saves() && bundle->find(program::section::onnxModel))
      onnx.emplace(plan->program(), bundle);
    bool timesEveryStep = plan->program().target == "cpu" && environment("ACC_CPU_PROFILE") == "1";
    if (options.profile || timesEveryStep)
      profile.emplace(timesEveryStep);
    if (job.leads())
      checkData();
    if (plan->train)
      recipe = recipeOf(*bundle, *plan, options);
    if (job.leads())
      claimFiles();
    job.assemble(fingerprint());
    claimDevice(job.placement(), job.store());
    if (!invocation.defaults.empty())
      job.say("Defaults from the config: ", shellCommand(invocation.defaults));
    checkSharing();
    bundle->verifyWeights(job.placement().localRank, job.placement().localRanks);
    inputs.emplace(job, inputsOf(*bundle, *plan, weights->inFile()));
    if (plan->train)
      start = chooseStart(job, *plan, options, recipe, *inputs);
    if (start.hasOwnModel)
      takeFinishedModel();
    if (!log || !hasWork)
      return;
    if (trains())
      prepareFolder(start, options);
    if (plan->train)
      log->keepUpTo(trains() ? start.stepsDone() : plan->train->batches.steps());
    log->reportTo(options.reportTo, describe(invocation));
  }

  int execute() {
    if (isFinished)
      job.say("This run has finished already: see ", safetensorsPath().string(),
              ". --overwrite runs it again.");
    if (!hasWork)
      return 0;
    std::unique_ptr<Device> device =
        openDevice(plan->program(), plan->functions(), job.placement(), job.store(),
                   start.checkpoint ? start.checkpoint->manifest.choices : LibraryChoices());
    if (profile)
      device->reportTo(&*profile);
    int status = 0;
    // A failure is reported while the device is open. Closing it first would fail the peers too.
    job.reportingFailure([&] {
      if (start.checkpoint && trains())
        start.checkpoint->load(plan->program(), job.placement().rank, *device);
      else
        std::move(*weights).load(*device, job.placement().rank);
      weights.reset();
      if (trains())
        trainer.emplace(job, *device, *plan, options, recipe, *inputs, start.stepsDone());
      job.barrier();
      try {
        workOn(*device);
      } catch (const InputError &error) {
        throw RunError(error.what()); // Work has begun, which the exit status tells.
      } catch (const Stopped &) {
        trainer->saveAndStop();
        status = exitStopped;
      }
      job.barrier();
    });
    return status;
  }

private:
  bool trains() const { return plan->train && !isFinished; }
  bool saves() const { return plan->train && options.save; }
  fs::path safetensorsPath() const { return options.out / "model.safetensors"; }
  fs::path onnxPath() const { return options.out / "model.onnx"; }
  fs::path tracePath() const { return options.out / "trace.json"; }

  RunDescription describe(const Invocation &invocation) const {
    RunDescription run{name, options.out, bundle->words(program::section::flags),
                       bundle->get(program::section::compiler)};
    for (const auto &words : {invocation.defaults, invocation.words})
      run.flags.insert(run.flags.end(), words.begin(), words.end());
    run.flags.push_back(text("--devices=", job.placement().ranks));
    return run;
  }

  /// Ranks that differ in any of this would hang, or train on different things.
  std::string fingerprint() const {
    std::string all =
        text(plan->fingerprint(), options.checkpointEvery.value_or(0), ' ',
             options.evalEvery.value_or(0), ' ', plan->train ? plan->train->batches.steps() : 0,
             ' ', options.save, options.overwrite, options.profile);
    for (const auto &[flag, value] : recipe)
      all += ' ' + value;
    return all;
  }

  void checkData() const {
    plan->checkData(
        std::ranges::any_of(bundle->words(program::section::flags),
                            [](const std::string &flag) { return flag.starts_with("--loss="); }));
    weights->checkTies();
    for (auto [task, doing] : {std::pair(&plan->train, "Training"),
                               {&plan->evaluate, "Evaluating"},
                               {&plan->predict, "Predicting"}})
      if (*task && !(*task)->dataset->description.empty())
        job.say(doing, " on ", (*task)->dataset->description);
    if (!plan->whyFewerBuckets.empty())
      job.say(name,
              ": note: short batches are padded more than they need: ", plan->whyFewerBuckets);
    if (std::error_code missing; !plan->train && !options.weights && !options.out.empty() &&
                                 fs::exists(safetensorsPath(), missing))
      job.say(name,
              ": warning: this uses the executable's own, untrained weights; for the trained "
              "ones, add --weights ",
              safetensorsPath().string());
    if (!weights->notInFile().empty())
      job.say(name, ": warning: ", options.weights->string(), " lacks ",
              listSome(weights->notInFile()), "; the executable's own values are used");
  }

  /// Evaluation and prediction are done again, since their data may be new. A run may also have
  /// ended between saving its model and the rest. Only a missing trace takes the training again.
  void takeFinishedModel() {
    auto exists = [&](const fs::path &path) {
      std::error_code missing;
      return job.broadcast(text(fs::exists(path, missing))) == "1";
    };
    if (options.profile && !exists(tracePath()))
      return;
    if (job.leads() && !isAsSaved(safetensorsPath()))
      throw InputError(text(safetensorsPath().string(),
                            " is damaged: it does not match its "
                            "checksum; remove it to resume from a checkpoint, or start again with "
                            "--overwrite"));
    job.barrier();
    isFinished = true;
    options.profile = false;
    profile.reset();
    if (exists(onnxPath()))
      onnx.reset();
    hasWork = onnx || plan->evaluate || prediction;
    if (hasWork)
      weights.emplace(plan->program(), bundle, safetensorsPath());
  }

  void checkSharing() {
    if (saves() || (plan->train && options.checkpointEvery) || options.profile)
      requireShared(job, options.out, "--out");
    if (options.predict)
      requireShared(job, fs::absolute(*options.predict).parent_path(), "--predict");
  }

  void claimFiles() {
    for (const auto &[written, path] :
         {std::pair{saves(), safetensorsPath()}, {onnx.has_value(), onnxPath()}})
      if (std::error_code missing; written && fs::is_directory(path, missing))
        throw InputError(text("cannot write ", path.string(), ": it is a folder"));
    if (saves())
      refuseToReplaceInputs(options, *bundle);
    if (options.predict)
      prepareForPrediction(*options.predict);
    if (plan->train || plan->evaluate)
      log.emplace(options.out);
    if (options.profile)
      checkWritable(tracePath());
    else if (!plan->program().train && !options.out.empty())
      job.say(name, ": warning: an --inference program writes nothing to --out");
  }

  void prepareForPrediction(const fs::path &path) const {
    std::error_code reportedBelow;
    for (const fs::path &read :
         {fs::path(options.data), fs::path(options.evalData), options.weights.value_or(fs::path())})
      if (fs::equivalent(path, read, reportedBelow))
        throw InputError(
            text("--predict would overwrite ", read.string(), ", which the run reads"));
    if (holdsInputs(path))
      throw InputError(
          text("--predict would overwrite ", path.string(), ", which holds data for this model"));
    checkWritable(path);
  }

  bool holdsInputs(const fs::path &path) const try {
    ArrayFile arrays = openArrays(path);
    const program::Function &function = plan->predict->function;
    return std::ranges::any_of(function.inputs, [&](const program::Input &input) {
      return arrays.contains(input.name) &&
             std::ranges::count(function.outputs, input.name, &program::Output::name) == 0;
    });
  } catch (const InputError &) {
    return false;
  }

  /// Finds out now, and not after training, whether the file can be written.
  static void checkWritable(const fs::path &path) {
    std::error_code reportedBelow;
    fs::create_directories(path.parent_path(), reportedBelow);
    AtomicFile trial(path);
  }

  /// The model is saved as soon as it is trained, so that no later failure can lose it.
  void workOn(Device &device) {
    if (trainer)
      trainer->run(log ? &*log : nullptr, [&](int64_t step) { evaluateOn(device, step); });
    inputs->verify();
    if (saves() && trains()) {
      Stamp stamp = Stamp::of(recipe, plan->train->batches.steps(), ofTraining(inputs->identify()));
      saveSafetensors(plan->program(), device, job, safetensorsPath(), stamp.metadata());
      if (job.leads())
        finishReplacement(options.out);
    }
    if (onnx)
      saveOnnx(*onnx, plan->program(), device, job, onnxPath());
    if (saves() && trains())
      job.say("Saved ", safetensorsPath().string(), onnx ? " and " + onnxPath().string() : "");
    if (plan->evaluate)
      evaluateOn(device, plan->train ? plan->train->batches.steps() : 0);
    if (prediction) {
      prediction->write(device, feedFor(*plan->predict), job, *options.predict);
      job.say("Wrote ", options.predict->string());
    }
    if (profile)
      job.say(profile->report(profiled()));
    if (options.profile) {
      writeTrace(*profile, plan->names(), job, tracePath());
      job.say("Wrote ", tracePath().string(), ", which ui.perfetto.dev opens");
    }
  }

  const program::Function &profiled() const {
    return trains() ? *plan->train->bucketFor(start.stepsDone() + 1).function
                    : *plan->functions().front();
  }

  void evaluateOn(Device &device, int64_t step) {
    float loss = evaluate(device, feedFor(*plan->evaluate));
    if (job.leads())
      log->addEvaluation(step, loss);
    job.say("eval_loss ", loss, " after step ", step);
  }

  Feed feedFor(const Task &task) const {
    return {task.function, *task.dataset,        task.batches,
            options,       plan->program().mesh, job.placement().rank};
  }

  Job &job;
  std::string name;
  std::shared_ptr<const program::Bundle> bundle;
  Options options;
  std::unique_ptr<RunPlan> plan;
  std::optional<InitialWeights> weights;
  std::optional<Prediction> prediction;
  std::optional<OnnxModel> onnx;
  std::optional<MetricsLog> log;
  std::optional<Profile> profile;
  Recipe recipe;
  std::optional<InputScan> inputs;
  Start start;
  bool isFinished = false, hasWork = true;
  std::optional<Trainer> trainer;
};

} // namespace

Invocation::Invocation(fs::path path, std::vector<std::string> given)
    : executable(std::move(path)), bundle(std::make_shared<program::Bundle>(executable)),
      compiled(programOf(*bundle, executable)), defaults(bundle->words(program::section::runFlags)),
      words(std::move(given)) {
  std::vector<std::string> flags = defaults;
  flags.insert(flags.end(), words.begin(), words.end());
  options = compiled.train ? parseOptions(flags, executable.filename(), compiled.optimizer)
                           : parseInferenceOptions(flags, executable.filename());
}

int runProgram(Job &job, const Invocation &invocation) { return Run(job, invocation).execute(); }

} // namespace acc::runtime
