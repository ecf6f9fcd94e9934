#include "checkpoint/Recipe.h"

#include "acc/Support/Text.h"
#include "checkpoint/Disk.h"

#include <set>

namespace acc::runtime {

constexpr const char *runKey = "acc_run";
constexpr std::string_view inputKey = "acc_input ";
constexpr const char *evaluated = "--eval-data";
constexpr const char *predicted = "the data of --predict";

/// A recipe has only samples of the data and the weights. InputScan covers the rest.
constexpr int64_t samples = 64;

static std::string describeData(const Task &task) {
  int64_t rows = task.dataset->rows();
  int64_t count = std::min(rows, samples);
  Digest digest;
  for (const program::Input &input : task.function.inputs) {
    std::string row(program::elementCount(input.rowShape) * program::byteSize(input.type), '\0');
    for (int64_t sample = 0; sample < count; ++sample) {
      task.dataset->readRow(input, (rows - 1) / std::max<int64_t>(count - 1, 1) * sample,
                            reinterpret_cast<std::byte *>(row.data()));
      digest.add(row);
    }
  }
  return text(rows, " rows with the checksum ", std::hex, digest.crc);
}

static std::string describeWeights(const std::optional<std::filesystem::path> &path,
                                   const program::Program &program) {
  if (!path)
    return "none";
  constexpr size_t sampleBytes = 4096;
  Digest digest;
  // The file's other arrays may be of types that cannot be read.
  std::set<std::string> used;
  for (const program::State &state : program.state)
    for (const std::string &name : state.names())
      used.insert(name);
  for (const auto &[name, read] : openArrays(*path))
    if (used.contains(name))
      digest.add(read().bytes.view().substr(0, sampleBytes));
  return text("a file with the checksum ", std::hex, digest.crc);
}

Recipe recipeOf(const program::Bundle &bundle, const RunPlan &plan, const Options &options) {
  auto onOrOff = [](bool isOn) { return isOn ? "on" : "off"; };
  auto orNone = [](const auto &value) {
    return value ? formatExact(static_cast<double>(*value)) : "none";
  };
  Recipe recipe{
      {"the model", std::string(bundle.get(program::section::model))},
      {"--weights", describeWeights(options.weights, plan.program())},
      {"--data", describeData(*plan.train)},
      {"--batch-size", text(plan.train->function.batch.rows)},
      {"--seed", text(options.seed)},
      {"--no-shuffle", onOrOff(!options.shuffle)},
      {"--drop-last", onOrOff(options.dropLast)},
      {"--lr", formatExact(options.learningRate)},
      {"--weight-decay", formatExact(options.weightDecay)},
      {"--momentum", formatExact(options.momentum)},
      {"--betas", text(formatExact(options.betas[0]), ',', formatExact(options.betas[1]))},
      {"--eps", formatExact(options.eps)},
      {"--clip-grad-norm", orNone(options.clipGradNorm)},
      {"--schedule", options.schedule},
      {"--warmup-steps", text(options.warmupSteps)},
      {"--warmup-curve", options.warmupCurve},
      {"--warmup-from", formatExact(options.warmupFrom)},
      {"--decay-steps", options.schedule == "constant"
                            ? "none"
                            : text(options.decaySteps.value_or(plan.train->batches.steps()))},
      {"--decay-to", formatExact(options.decayTo)},
      {"--loss-scale", orNone(options.lossScale)},
      {"--loss-scale-window", orNone(options.lossScaleWindow)},
      {"--optimizer", plan.program().optimizer},
      {"--loss", "the default"},
      {"--mixed-precision", "no"}};
  if (plan.program().hasMicroStatistics)
    recipe["--grad-accum"] = text(plan.train->function.batch.microBatches);
  for (const std::string &word : bundle.words(program::section::flags))
    for (std::string flag : {"--loss", "--mixed-precision"})
      if (word.starts_with(flag + '='))
        recipe[flag] = word.substr(flag.size() + 1);
  return recipe;
}

/// The names of the state tell what is trained, and the user's passes may change anything.
static Array describeProgram(const program::Bundle &bundle, const program::Program &program) {
  std::set<std::string> names;
  for (const program::State &state : program.state)
    names.insert(state.name);
  std::string words = join(std::vector(names.begin(), names.end()), " ");
  for (const std::string &flag : bundle.words(program::section::flags))
    words += flag.starts_with("--run-pass=") ? flag : "";
  return {"", Element::U8, {std::ssize(words)}, Bytes(words)};
}

InputScan::Inputs inputsOf(const program::Bundle &bundle, const RunPlan &plan,
                           std::vector<Array> weights) {
  InputScan::Inputs inputs{{"what is trained", {describeProgram(bundle, plan.program())}}};
  if (!weights.empty())
    inputs["--weights"] = std::move(weights);
  for (const auto &[flag, task] :
       {std::pair("--data", &plan.train), {evaluated, &plan.evaluate}, {predicted, &plan.predict}})
    if (*task)
      inputs[flag] = (*task)->dataset->sources();
  return inputs;
}

Identities ofTraining(Identities all) {
  all.erase(evaluated);
  all.erase(predicted);
  return all;
}

Stamp Stamp::of(const Recipe &recipe, int64_t steps, Identities inputs) {
  Digest digest;
  for (const auto &[name, value] : recipe)
    digest.add(text(name, '=', value, '\n'));
  return {text(steps, ' ', std::hex, digest.crc), std::move(inputs)};
}

Stamp Stamp::read(const std::filesystem::path &model) {
  Metadata found = readMetadata(model);
  Stamp stamp{found[runKey]};
  for (const auto &[key, value] : found)
    if (key.starts_with(inputKey))
      stamp.inputs[key.substr(inputKey.size())] = Identity::parse(value);
  return stamp;
}

Metadata Stamp::metadata() const {
  Metadata all{{runKey, run}};
  for (const auto &[flag, identity] : inputs)
    all[text(inputKey, flag)] = identity.str();
  return all;
}

Differences::Differences(const Recipe &earlier, const Recipe &current) {
  constexpr std::array<std::string_view, 9> essentials{
      "the model", "--weights",    "--optimizer", "--loss",      "--data",
      "--seed",    "--batch-size", "--drop-last", "--no-shuffle"};
  for (const auto &[name, value] : current)
    if (auto old = earlier.find(name); old != earlier.end() && old->second != value)
      (std::ranges::count(essentials, name) > 0 ? essential : minor)
          .push_back(text(name, " was ", old->second, ", and is ", value));
}

} // namespace acc::runtime
