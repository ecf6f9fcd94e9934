#include "train/RunPlan.h"

#include "acc/Program/Binding.h"
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "state/Allocator.h"
#include "state/Shard.h"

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

static bool liesAlike(const program::State &one, const program::State &other) {
  return one.name == other.name && one.liesLike(other);
}

RunPlan::RunPlan(Program compiled, bool suitsMachine, int64_t ranks, int64_t rank,
                 const Options &options, const Specialiser &specialise) {
  const Program &original = programs.emplace_back(std::move(compiled));
  std::vector<Function *> called;
  auto add = [&](std::optional<Task> &task, Role role, const std::string &source) {
    std::unique_ptr<Dataset> dataset =
        openDataset(source, functionOf(original, role), original.loss, options.seed);
    auto suited = std::ranges::find_if(programs, [&](const Program &program) {
      return (suitsMachine || &program != &original) && program.devices() == ranks &&
             compiledDims(functionOf(program, role).inputs) == dataset->dims();
    });
    Program &whole =
        suited != programs.end() ? *suited : programs.emplace_back(specialise(dataset->dims()));
    ofAllStages.push_back(&functionOf(whole, role));
    for (const Program &stage : whole.laterStages)
      ofAllStages.push_back(&functionOf(stage, role));
    int64_t ownStage = whole.stageOf(rank);
    Program &program = ownStage == 0 ? whole : whole.laterStages.at(ownStage - 1);
    share(program);

    Function &function = *called.emplace_back(&functionOf(program, role));
    int64_t rows = dataset->rows();
    if (rows == 0 && role != &Program::predict)
      throw InputError(text(source, " is empty: its arrays have no rows"));
    task.emplace(function, std::move(dataset),
                 role == &Program::train ? Batches(rows, function.batch, options)
                                         : Batches::inOrder(rows, function.batch, source));
    if (role == &Program::train && program.prepare)
      task->preparation = called.emplace_back(&*program.prepare);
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

void RunPlan::share(Program &program) {
  if (!shared)
    shared = &program;
  if (!std::ranges::equal(shared->state, program.state, liesAlike))
    throw InputError("--data and --eval-data differ in a size that the model's tensors depend on; "
                     "pad them to the same sizes");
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
    functions.push_back(&task->function);
  if (train && train->preparation)
    functions.push_back(train->preparation);
  return functions;
}

std::map<const Function *, std::string> RunPlan::names() const {
  std::map<const Function *, std::string> all{{train ? train->preparation : nullptr, "prepare"}};
  for (auto [task, name] :
       {std::pair(&train, "train"), {&evaluate, "evaluate"}, {&predict, "predict"}})
    if (*task)
      all[&(*task)->function] = name;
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
