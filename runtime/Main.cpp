// The main of every compiled executable: one rank of a job.
#include "Agenda.h"
#include "Calls.h"
#include "Metrics.h"
#include "Predict.h"
#include "Progress.h"
#include "SaveModel.h"
#include "Serve.h"
#include "Specialise.h"
#include "Trace.h"
#include "Weights.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <iostream>

namespace fs = std::filesystem;

namespace acc::runtime {
namespace {

/// One rank's share of the job. All that can be checked without a device is checked on making it.
class Run {
public:
  Run(Job &job, const fs::path &executable, std::span<const std::string> words)
      : job(job), name(executable.filename()),
        bundle(std::make_shared<program::Bundle>(executable)) {
    program::Program compiled = program::deserialize(bundle->get(program::section::program));
    std::vector<std::string> flags = bundle->words(program::section::runFlags);
    std::string defaults = shellCommand(flags);
    flags.insert(flags.end(), words.begin(), words.end());
    options = compiled.train ? parseOptions(flags, name, compiled.optimizer)
                             : parseInferenceOptions(flags, name);
    if (!job.launched() && compiled.devices() > 1)
      throw InputError(text("this program runs on ", compiled.devices(),
                            " ranks; start it with the launcher:\n  acc-launch ",
                            shellCommand(std::array{executable.string()}), ' ',
                            shellCommand(words)));
    job.settleRanks(compiled.devices());

    int64_t ranks = job.placement().ranks;
    agenda.emplace(std::move(compiled), ranks, job.placement().rank, options,
                   [&](const Dims &dims) { return specialise(*bundle, executable, ranks, dims); });
    weights.emplace(agenda->program(), bundle, options.weights);
    if (agenda->predict)
      prediction.emplace(agenda->predict->function, agenda->predict->dataset->rows());
    if (saves() && bundle->find(program::section::onnxModel))
      onnx.emplace(agenda->program(), bundle);
    bool timesEveryStep =
        agenda->program().target == "cpu" && environment("ACC_CPU_PROFILE") == "1";
    if (options.profile || timesEveryStep)
      profile.emplace(timesEveryStep);
    if (job.leads())
      checkOnce();
    job.assemble(agenda->fingerprint());
    if (!defaults.empty())
      say("Defaults from the config: ", defaults);
    if (log)
      log->reportTo(options.reportTo, describe(flags));
  }

  void execute() {
    std::unique_ptr<Device> device =
        openDevice(agenda->program(), agenda->functions(), job.placement(), job.store());
    if (profile)
      device->reportTo(*profile);
    // A failure is reported while the device is open. Closing it first would fail the peers too.
    job.reportingFailure([&] {
      std::move(*weights).load(*device, job.placement().rank);
      job.barrier();
      try {
        workOn(*device);
      } catch (const InputError &error) {
        throw RunError(error.what()); // Work has begun, which the exit status tells.
      }
      job.barrier();
    });
  }

private:
  bool saves() const { return agenda->train && options.save; }
  fs::path safetensorsPath() const { return options.out / "model.safetensors"; }
  fs::path onnxPath() const { return options.out / "model.onnx"; }
  fs::path tracePath() const { return options.out / "trace.json"; }

  RunDescription describe(std::span<const std::string> flags) const {
    RunDescription run{name, options.out, bundle->words(program::section::flags),
                       bundle->find(program::section::compiler).value_or("")};
    run.flags.insert(run.flags.end(), flags.begin(), flags.end());
    run.flags.push_back(text("--devices=", job.placement().ranks));
    return run;
  }

  /// The checks and warnings that need not be repeated by every rank.
  void checkOnce() {
    checkMachine(agenda->program(), agenda->functions(), job.placement());
    agenda->checkData();
    weights->checkTies();
    for (const auto &[written, path] :
         {std::pair{saves(), safetensorsPath()}, {onnx.has_value(), onnxPath()}})
      if (std::error_code missing; written && fs::is_directory(path, missing))
        throw InputError(text("cannot write ", path.string(), ": it is a folder"));
    if (options.predict)
      prepareForPrediction(*options.predict);
    if (agenda->train || agenda->evaluate)
      log.emplace(options.out, /*afresh=*/agenda->train.has_value());
    if (options.profile)
      checkWritable(tracePath());
    else if (!agenda->program().train && !options.out.empty())
      say(name, ": warning: an --inference program writes nothing to --out");
    if (!weights->notInFile().empty())
      say(name, ": warning: ", options.weights->string(), " lacks ", listSome(weights->notInFile()),
          "; the executable's own values are used");
  }

  void prepareForPrediction(const fs::path &path) const {
    std::error_code reportedBelow;
    for (const fs::path &read :
         {fs::path(options.data), fs::path(options.evalData), options.weights.value_or(fs::path())})
      if (fs::equivalent(path, read, reportedBelow))
        throw InputError(
            text("--predict would overwrite ", read.string(), ", which the run reads"));
    checkWritable(path);
  }

  /// Finds out now, and not after training, whether the file can be written.
  static void checkWritable(const fs::path &path) {
    std::error_code reportedBelow;
    fs::create_directories(path.parent_path(), reportedBelow);
    AtomicFile trial(path);
  }

  /// The model is saved as soon as it is trained, so that no later failure can lose it.
  void workOn(Device &device) {
    if (agenda->train)
      trainOn(device);
    if (saves()) {
      saveSafetensors(agenda->program(), device, job, safetensorsPath());
      if (onnx)
        saveOnnx(*onnx, agenda->program(), device, job, onnxPath());
      say("Saved ", safetensorsPath().string(), onnx ? " and " + onnxPath().string() : "");
    }
    if (agenda->evaluate)
      evaluateOn(device, agenda->train ? agenda->train->batches.steps() : 0);
    if (prediction) {
      prediction->write(device, feedFor(*agenda->predict), job, *options.predict);
      say("Wrote ", options.predict->string());
    }
    if (profile)
      say(profile->report(*agenda->functions().front()));
    if (options.profile) {
      writeTrace(*profile, *agenda, job, tracePath());
      say("Wrote ", tracePath().string(), ", which ui.perfetto.dev opens");
    }
  }

  void trainOn(Device &device) {
    Feed feed = feedFor(*agenda->train);
    int64_t steps = feed.batches.steps();
    Progress progress(feed.batches);
    for (int64_t done = 0; done < steps;) {
      int64_t last = done + std::min(steps - done, options.evalEvery.value_or(steps));
      if (agenda->train->preparation)
        callOnce(device, *agenda->train->preparation);
      train(device, feed, done + 1, last, [&](const StepResult &result) {
        if (!job.leads())
          return;
        log->add(result, learningRate(options, result.step - result.skippedBefore, steps));
        progress.add(result);
      });
      done = last;
      if (done < steps) {
        progress.endLine();
        evaluateOn(device, done);
      }
    }
  }

  void evaluateOn(Device &device, int64_t step) {
    float loss = evaluate(device, feedFor(*agenda->evaluate));
    if (job.leads())
      log->addEvaluation(step, loss);
    say("eval_loss ", loss, " after step ", step);
  }

  Feed feedFor(const Task &task) const {
    return {task.function, *task.dataset,          task.batches,
            options,       agenda->program().mesh, job.placement().rank};
  }

  /// Prints a line once for the whole job.
  void say(const auto &...parts) const {
    if (job.leads())
      std::cerr << text(parts..., '\n');
  }

  Job &job;
  std::string name;
  std::shared_ptr<const program::Bundle> bundle;
  Options options;
  std::optional<Agenda> agenda;
  std::optional<InitialWeights> weights;
  std::optional<Prediction> prediction;
  std::optional<OnnxModel> onnx;
  std::optional<MetricsLog> log;
  std::optional<Profile> profile;
};

} // namespace
} // namespace acc::runtime

int main(int argc, char **argv) {
  using namespace acc;
  return runTool(fs::path(argv[0]).filename().string(), [&] {
    std::vector<std::string> words(argv + 1, argv + argc);
    runtime::Job job;
    job.reportingFailure([&] {
      if (!words.empty() && words.front() == runtime::serveFlag)
        runtime::serve(job, std::span(words).subspan(1));
      else
        runtime::Run(job, currentExecutable(), words).execute();
    });
    return 0;
  });
}
