// The main of every compiled executable: one rank of a training job.
#include "Metrics.h"
#include "Progress.h"
#include "SaveModel.h"
#include "Specialise.h"
#include "Weights.h"
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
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
        bundle(std::make_shared<program::Bundle>(executable)),
        program(program::deserialize(bundle->get(program::section::program))),
        options(parseOptions(words, name, program.optimizer)) {
    if (!job.launched() && program.devices() > 1)
      throw InputError(text("this program runs on ", program.devices(),
                            " ranks; start it with the launcher:\n  acc-launch ",
                            shellCommand(std::array{executable.string()}), ' ',
                            shellCommand(words)));
    job.settleRanks(program.devices());

    dataset = openDataset(options.data, program, options.seed);
    if (job.placement().ranks != program.devices() ||
        dataset->dims() != compiledDims(program.train->inputs))
      program = specialise(*bundle, executable, job.placement().ranks, dataset->dims());
    batches.emplace(dataset->rows(), program.train->batch, options);
    weights.emplace(program, bundle, options.weights);
    if (job.leads())
      checkOnce();
    job.assemble(text(hashBytes(program::serialize(program)), ' ', dataset->rows()));
  }

  void execute() {
    std::unique_ptr<Device> device =
        openDevice(program, {&*program.train}, job.placement(), job.store());
    // A failure is reported while the device is open. Closing it first would fail the peers too.
    job.reportingFailure([&] {
      for (const program::Constant &constant : program.train->constants)
        device->write(constant.offset, std::as_bytes(std::span(constant.bytes)));
      device->select(*program.train);
      std::move(*weights).load(*device, job.placement().rank);
      job.barrier();
      trainOn(*device);
      if (options.save)
        saveModel(program, *device, job, modelPath());
      job.barrier();
    });
    if (job.leads() && options.save)
      std::cerr << text("Saved ", modelPath().string(), '\n');
  }

private:
  fs::path modelPath() const { return options.out / "model.safetensors"; }

  /// The checks and warnings that need not be repeated by every rank.
  void checkOnce() {
    checkMachine(program, {&*program.train}, job.placement());
    dataset->check(program.train->inputs);
    if (std::error_code missing; options.save && fs::is_directory(modelPath(), missing))
      throw InputError(text("cannot write ", modelPath().string(), ": it is a folder"));
    log.emplace(options.out);
    if (!weights->notInFile().empty())
      std::cerr << text(name, ": warning: ", options.weights->string(), " lacks ",
                        listSome(weights->notInFile()), "; the executable's own values are used\n");
  }

  void trainOn(Device &device) {
    Feed feed(program, options, *dataset, *batches, job.placement().rank);
    Progress progress(batches->steps());
    try {
      train(program, device, feed, batches->steps(), [&](const StepResult &result) {
        if (!job.leads())
          return;
        log->add(result, learningRate(options, result.step, batches->steps()));
        progress.add(result);
      });
    } catch (const InputError &error) {
      throw RunError(error.what()); // Work has begun, which the exit status tells.
    }
  }

  Job &job;
  std::string name;
  std::shared_ptr<const program::Bundle> bundle;
  program::Program program;
  Options options;
  std::unique_ptr<Dataset> dataset;
  std::optional<Batches> batches;
  std::optional<InitialWeights> weights;
  std::optional<MetricsLog> log;
};

} // namespace
} // namespace acc::runtime

int main(int argc, char **argv) {
  using namespace acc;
  return runTool(fs::path(argv[0]).filename().string(), [&] {
    std::vector<std::string> words(argv + 1, argv + argc);
    runtime::Job job;
    job.reportingFailure([&] { runtime::Run(job, currentExecutable(), words).execute(); });
    return 0;
  });
}
