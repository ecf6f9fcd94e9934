#include "Agenda.h"

#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"

namespace acc::runtime {

using program::Function;
using program::Program;
using Role = std::optional<Function> Program::*;

static const Function &functionOf(const Program &program, Role role) {
  if (!(program.*role))
    throw InputError(role == &Program::evaluate
                         ? "--eval-data: this program was compiled without an evaluation"
                         : "--predict: this program has no outputs to predict");
  return *(program.*role);
}

static bool liesAlike(const program::State &one, const program::State &other) {
  return one.name == other.name && one.type == other.type && one.shape == other.shape &&
         one.view == other.view && one.splits == other.splits && one.offset == other.offset;
}

Agenda::Agenda(Program compiled, bool suitsMachine, int64_t ranks, int64_t rank,
               const Options &options, const Specialiser &specialise) {
  const Program &original = programs.emplace_back(std::move(compiled));
  auto add = [&](std::optional<Task> &task, Role role, const std::string &source) {
    std::unique_ptr<Dataset> dataset =
        openDataset(source, functionOf(original, role), original.loss, options.seed);
    auto suited = std::ranges::find_if(programs, [&](const Program &program) {
      return (suitsMachine || &program != &original) && program.devices() == ranks &&
             compiledDims(functionOf(program, role).inputs) == dataset->dims();
    });
    const Program &whole =
        suited != programs.end() ? *suited : programs.emplace_back(specialise(dataset->dims()));
    ofAllStages.push_back(&functionOf(whole, role));
    for (const Program &stage : whole.laterStages)
      ofAllStages.push_back(&functionOf(stage, role));
    const Program &program = whole.ofRank(rank);
    share(program);

    const Function &function = functionOf(program, role);
    int64_t rows = dataset->rows();
    if (rows == 0 && role != &Program::predict)
      throw InputError(text(source, " is empty: its arrays have no rows"));
    task.emplace(function, std::move(dataset),
                 role == &Program::train ? Batches(rows, function.batch, options)
                                         : Batches::inOrder(rows, function.batch, source));
    if (role == &Program::train && program.prepare)
      task->preparation = &*program.prepare;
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
}

void Agenda::share(const Program &program) {
  if (!shared)
    shared = &program;
  if (!std::ranges::equal(shared->state, program.state, liesAlike))
    throw InputError("--data and --eval-data differ in a size that the model's tensors depend on; "
                     "pad them to the same sizes");
}

std::vector<const Task *> Agenda::tasks() const {
  std::vector<const Task *> present;
  for (const std::optional<Task> *task : {&train, &evaluate, &predict})
    if (*task)
      present.push_back(&**task);
  return present;
}

Functions Agenda::functions() const {
  Functions functions;
  for (const Task *task : tasks())
    functions.push_back(&task->function);
  if (train && train->preparation)
    functions.push_back(train->preparation);
  return functions;
}

void Agenda::checkData(bool lossWasChosen) const {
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

std::string Agenda::fingerprint() const {
  std::string result;
  for (const Program &program : programs)
    result += text(hashBytes(program::serialize(program)), ' ');
  for (const Task *task : tasks())
    result += text(task->dataset->rows(), ' ');
  return result;
}

} // namespace acc::runtime
