#include "train/RunPlan.h"

#include "acc/Program/Binding.h"
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "data/Buckets.h"
#include "state/Allocator.h"
#include "state/Shard.h"
#include "train/Specialise.h"

namespace acc::runtime {

using program::Function;
using program::Program;
using Role = std::optional<Function> Program::*;

static auto &functionOf(auto &program, Role role) {
  if (!(program.*role))
    throw InputError(role == &Program::evaluate
                         ? "--eval-data: this program was compiled without an evaluation"
                         : "--predict: this program has no outputs to predict");
  return *(program.*role);
}

static Program &stageOf(Program &whole, int64_t stage) {
  return stage == 0 ? whole : whole.laterStages.at(stage - 1);
}

static bool liesAlike(const program::State &one, const program::State &other) {
  return one.name == other.name && one.liesLike(other);
}

/// All data takes the `features` of the training data, whatever the order of its own columns.
static DataSettings settingsFor(const Program &program, Role role, const Options &options,
                                Columns features) {
  const Function &main = program.train ? *program.train : *program.predict;
  for (const auto &[name, columns] : options.columns) {
    if (std::ranges::count(main.inputs, name, &program::Input::name) == 0) {
      std::vector<std::string> inputs(main.inputs.size());
      std::ranges::transform(main.inputs, inputs.begin(), &program::Input::name);
      throw InputError(text("--column ", name, ": the model's inputs are ", listSome(inputs)));
    }
    features[name] = columns;
  }
  return {.loss = program.loss,
          .seed = static_cast<uint64_t>(options.seed),
          .split = role == &Program::train                                ? SplitChoice::Training
                   : options.trains() && options.evalData == options.data ? SplitChoice::HeldOut
                                                                          : SplitChoice::Validation,
          .packs = options.packs && role != &Program::predict,
          .columns = std::move(features)};
}

const Bucket &Task::bucketFor(int64_t step) const {
  return *std::find_if(buckets.rbegin(), buckets.rend() - 1, [&](const Bucket &bucket) {
    return batchFits(compiledDims(bucket.function->inputs), *dataset, batches, step);
  });
}

RunPlan::RunPlan(Program compiled, bool suitsMachine, int64_t ranks, int64_t rank,
                 const Options &options, const Specialiser &specialise) {
  const Program &original = programs.emplace_back(std::move(compiled));
  std::vector<Function *> called;
  auto bucketOf = [&](Role role, const Dims &dims) {
    auto suited = std::ranges::find_if(programs, [&](const Program &program) {
      return (suitsMachine || &program != &original) && program.devices() == ranks &&
             compiledDims(functionOf(program, role).inputs) == dims;
    });
    Program &whole = suited != programs.end() ? *suited : programs.emplace_back(specialise(dims));
    share(whole, rank);
    ofAllStages.push_back(&functionOf(whole, role));
    for (const Program &stage : whole.laterStages)
      ofAllStages.push_back(&functionOf(stage, role));
    Program &program = stageOf(whole, whole.stageOf(rank));
    Bucket bucket{called.emplace_back(&functionOf(program, role))};
    if (role == &Program::train && program.prepare)
      bucket.preparation = called.emplace_back(&*program.prepare);
    return bucket;
  };
  auto add = [&](std::optional<Task> &task, Role role, const std::string &source) {
    DataSettings settings =
        settingsFor(original, role, options, train ? train->dataset->features : Columns());
    std::unique_ptr<Dataset> dataset = openDataset(source, functionOf(original, role), settings);
    Bucket longest;
    try {
      longest = bucketOf(role, dataset->dims());
    } catch (const NoCompiler &error) {
      whyFewerBuckets = error.what();
      settings.padsToCompiledLength = true;
      dataset = openDataset(source, functionOf(original, role), settings);
      longest = bucketOf(role, dataset->dims());
    }
    const Function &function = *longest.function;
    int64_t rows = dataset->rows();
    if (rows == 0 && role != &Program::predict)
      throw InputError(text(source, " is empty: its arrays have no rows"));
    task.emplace(function, std::move(dataset),
                 role == &Program::train ? Batches(rows, function.batch, options)
                                         : Batches::inOrder(rows, function.batch, source),
                 std::vector{longest});
  };

  if ((options.lossScale || options.lossScaleWindow) &&
      !functionOf(original, &Program::train).skippedSteps)
    throw InputError(text(options.lossScale ? "--loss-scale" : "--loss-scale-window",
                          ": only a program compiled with --mixed-precision fp16 scales its loss"));
  if (options.trains())
    add(train, &Program::train, options.data);
  if (!options.evalData.empty())
    add(evaluate, &Program::evaluate, options.evalData);
  if (options.predict)
    add(predict, &Program::predict, options.evalData.empty() ? options.data : options.evalData);
  if (train)
    try {
      for (const Dims &dims : chooseBuckets(*train->dataset, train->batches))
        train->buckets.push_back(bucketOf(&Program::train, dims));
    } catch (const InputError &error) {
      whyFewerBuckets = error.what();
    }

  for (const Program &program : programs)
    identity += text(hashBytes(program::serialize(program)), ' ');
  for (const Task *task : tasks())
    identity += text(task->dataset->rows(), ' ');
  placeState(called, rank);
}

void RunPlan::placeState(std::span<Function *const> called, int64_t rank) {
  int64_t arenaEnd = arenaBytes(functions());
  int64_t hostEnd = hostBytes(functions());
  std::map<std::string, program::Address> addresses;
  for (program::State &state : shared->state) {
    int64_t &end = state.isOffloaded ? hostEnd : arenaEnd;
    addresses[state.name] = state.address = {spaceOf(state), end};
    end += Allocator::roomFor(Shard(state, shared->mesh, rank).bytes(state.type));
  }
  for (Function *function : called) {
    std::vector<program::Address> own;
    own.reserve(function->state.size());
    for (const std::string &name : function->state)
      own.push_back(addresses.at(name));
    *function = program::bindState(std::move(*function), own);
    function->arenaBytes = arenaEnd;
    function->hostBytes = hostEnd;
  }
}

void RunPlan::share(Program &whole, int64_t rank) {
  if (!shared) {
    first = &whole;
    shared = &stageOf(whole, whole.stageOf(rank));
  }
  // Every stage is compared, so that all ranks come to the same verdict.
  for (int64_t stage = 0; stage <= std::ssize(whole.laterStages); ++stage)
    if (!std::ranges::equal(stageOf(*first, stage).state, stageOf(whole, stage).state, liesAlike))
      throw InputError("the data comes in several sizes, and the model's tensors depend on those; "
                       "pad --data and --eval-data to the same sizes");
}

std::vector<const Task *> RunPlan::tasks() const {
  std::vector<const Task *> present;
  for (const std::optional<Task> *task : {&train, &evaluate, &predict})
    if (*task)
      present.push_back(&**task);
  return present;
}

Functions RunPlan::functions() const {
  Functions functions;
  for (const Task *task : tasks())
    for (auto [function, preparation] : task->buckets) {
      functions.push_back(function);
      if (preparation)
        functions.push_back(preparation);
    }
  return functions;
}

std::map<const Function *, std::string> RunPlan::names() const {
  std::map<const Function *, std::string> all;
  for (auto [task, name] :
       {std::pair(&train, "train"), {&evaluate, "evaluate"}, {&predict, "predict"}})
    if (*task)
      for (auto [function, preparation] : (*task)->buckets)
        all.insert({{function, name}, {preparation, "prepare"}});
  return all;
}

void RunPlan::checkData(bool lossWasChosen) const {
  if (train && !shared->guessedLoss.empty() && train->dataset->hasUnusedLabels())
    throw InputError(text("the data has 'labels', which the loss would ignore: it is the output '",
                          shared->guessedLoss,
                          "' alone; compile with --loss cross-entropy or "
                          "--loss mse to use them, or with --loss output:",
                          shared->guessedLoss, " if that is meant"));
  for (const Task *task : tasks()) {
    task->dataset->check(task->function.inputs);
    checkTokenLabels(*task->dataset, task->function.inputs, shared->loss, lossWasChosen);
  }
}

} // namespace acc::runtime
