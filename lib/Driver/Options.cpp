#include "Options.h"

#include "Pipeline.h"

#include "acc/Config/Config.h"
#include "acc/Program/CallKinds.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

namespace acc {

namespace {

Flag choice(const std::string &name, const std::string &value, const std::string &help,
            const std::vector<std::string> &choices, std::string &option) {
  std::string listed = join(choices, " ");
  return {{name},
          value,
          help + ": " + listed + (option.empty() ? "" : " (default " + option + ")"),
          [choices, &option](const std::string &word) { option = parseChoice(word, choices); }};
}

Flag toggle(const std::string &name, const std::string &help, bool &option) {
  return {{name}, "", help, [&option](const std::string &) { option = true; }};
}

template <typename Option>
auto store(Option &option) {
  return [&option](const std::string &word) { option = word; };
}

template <typename Option>
auto storeCount(Option &option, int64_t most) {
  return [&option, most](const std::string &word) { option = parseInteger(word, 1, most); };
}

auto append(std::vector<std::string> &option) {
  return [&option](const std::string &word) { option.push_back(word); };
}

void declareProgramFlags(FlagParser &parser, ProgramOptions &options) {
  parser.group("Distribution");
  parser.add(
      choice("--strategy", "NAME", "what is sharded",
             {"single", "ddp", "zero1", "zero2", "fsdp", "zero3", "hsdp", "tp", "pp", "auto"},
             options.strategy));
  parser.add({{"--devices"},
              "N",
              "ranks in all (default: the visible GPUs; on CPU, 2)",
              storeCount(options.devices, config::mostDevices)});
  parser.add(
      {{"--num-machines"},
       "N",
       "the machines that they are on, for hsdp and the planner (default: as few as hold them)",
       storeCount(options.machines, config::mostDevices)});
  parser.add({{"--mesh"},
              "AXES",
              "devices along several axes, as in dp=2,fsdp=2,tp=2,pp=2, instead of a strategy",
              [&](const std::string &word) { options.mesh = Mesh::parse(word); }});
  parser.add(toggle("--sequence-parallel", "with tp, split the sequence between the split layers",
                    options.sequenceParallel));
  parser.add({{"--shard"},
              "REGEX=SPEC",
              "pin the sharding of parameters: `whole`, or an axis or _ for each dimension, as in "
              "fc1.weight=tp,_",
              append(options.pins)});
  parser.add(choice("--target", "NAME", "what runs it, by default cuda if a GPU is visible",
                    {"cpu", "cuda"}, options.target));
  parser.add({{"--arch"},
              "NAME",
              "sm_80 or later; x86-64-v3 or x86-64-v4 (default: this machine's)",
              store(options.arch)});
  parser.add({{"--hardware"},
              "NAME",
              "what times are predicted for: cpu, a GPU such as a100, h100 or l40s, or a JSON file "
              "(default: the usual one for --arch)",
              store(options.hardware)});
  // An executable says what it has found, when it asks to be specialised for a GPU.
  parser.add({{"--gpu-bytes"}, "N", "", storeCount(options.gpuBytes, INT64_MAX)});
  parser.add({{"--decompose"},
              "KIND",
              "compute attention, convolution or matmul without the library, or one kind of them "
              "that a run has named",
              [&](const std::string &word) {
                if (!program::namesKinds(word))
                  throw InputError("expected attention, convolution, matmul, or a kind such as "
                                   "attention/64/causal, not '" +
                                   word + "'");
                options.decomposed.push_back(word);
              }});

  parser.group("Memory");
  parser.add({{"--recompute"},
              "WHAT",
              "compute activations again instead of keeping them: none, in all blocks, or auto for "
              "as few as fit (default none)",
              [&](const std::string &word) {
                options.recompute = parseChoice(word, {"none", "blocks", "auto"});
                options.recomputeIsGiven = true;
              }});
  parser.add(choice("--offload", "WHAT",
                    "keep the optimizer's moments in host memory, or the parameters too",
                    {"none", "optimizer", "params"}, options.offload));
  parser.add({{"--memory-limit"},
              "SIZE",
              "refuse a plan that needs more on a device, as in 16GiB (default: the GPU's)",
              [&](const std::string &word) { options.memoryLimit = parseBytes(word); }});

  parser.group("Training");
  parser.add(toggle("--inference",
                    "only predict: forward, in evaluation mode, on one device unless told",
                    options.inference));
  parser.add({{"--batch-size"},
              "B",
              "rows in a step, over all devices (default: the file's, or 32)",
              storeCount(options.batchSize, largestSize)});
  parser.add({{"--dim"},
              "NAME=SIZE",
              "a symbolic dimension; the data corrects it at launch",
              [&](const std::string &word) {
                size_t equals = word.rfind('=');
                if (equals == std::string::npos)
                  throw InputError("expected NAME=SIZE, not '" + word + "'");
                options.dims[word.substr(0, equals)] =
                    parseInteger(word.substr(equals + 1), 1, largestSize);
              }});
  parser.add({{"--grad-accum"},
              "K",
              "split each step into K micro-batches (default 1; in a pipeline, 4 for each stage)",
              [&](const std::string &word) {
                options.gradAccum = parseInteger(word, 1, largestSize);
                options.gradAccumIsGiven = true;
              }});
  parser.add(choice("--mixed-precision", "TYPE", "the type of matrix products",
                    {"no", "bf16", "fp16", "fp8"}, options.mixedPrecision));
  parser.add(choice("--optimizer", "NAME", "as in torch.optim", {"sgd", "adam", "adamw"},
                    options.optimizer));
  parser.add({{"--loss"},
              "LOSS",
              "output:NAME; or cross-entropy causal-lm mse bce, of the first output and `labels` "
              "(default: the output `loss` or the scalar one, else cross-entropy)",
              [&](const std::string &word) {
                options.loss = word.starts_with("output:")
                                   ? word
                                   : parseChoice(word, {"cross-entropy", "causal-lm", "mse", "bce",
                                                        "output:NAME"});
              }});
  parser.add({{"--train"},
              "REGEX",
              "train only the parameters in whose names it is found",
              append(options.train)});
  parser.add({{"--freeze"},
              "REGEX",
              "then freeze those in whose names it is found",
              append(options.freeze)});
}

} // namespace

std::vector<std::string> ProgramOptions::toFlags() const {
  std::vector<std::string> flags;
  auto add = [&](std::string_view name, const auto &value) {
    if (!text(value).empty())
      flags.push_back(text(name, "=", value));
  };
  add("--strategy", strategy);
  add("--target", target);
  add("--arch", arch);
  add("--grad-accum", gradAccum);
  add("--mixed-precision", mixedPrecision);
  for (const auto &[name, what] : {std::pair("--recompute", recompute), {"--offload", offload}})
    if (what != "none")
      add(name, what);
  add("--optimizer", optimizer);
  add("--loss", loss);
  if (machines && strategy == "hsdp" && meshIsImplied)
    add("--num-machines", *machines);
  for (auto [name, count] : {std::pair("--devices", devices),
                             {"--batch-size", batchSize},
                             {"--memory-limit", limitIsImplied ? std::nullopt : memoryLimit},
                             {"--gpu-bytes", gpuBytes}})
    if (count)
      add(name, *count);
  for (const auto &[name, size] : dims)
    add("--dim", text(name, "=", size));
  // Without one, other counts of devices get the strategy's mesh. With one, they get more replicas.
  if (mesh && (mesh->tp * mesh->pp > 1 || (mesh->axes().size() > 1 && !meshIsImplied)))
    add("--mesh", mesh->str());
  if (sequenceParallel)
    flags.emplace_back("--sequence-parallel");
  for (const std::string &pin : pins)
    add("--shard", pin);
  for (const std::string &kind : decomposed)
    add("--decompose", kind);
  if (inference)
    flags.emplace_back("--inference");
  for (const std::string &pattern : train)
    flags.push_back("--train=" + pattern);
  for (const std::string &pattern : freeze)
    flags.push_back("--freeze=" + pattern);
  for (const std::string &plugin : plugins)
    add("--load-pass-plugin", plugin);
  for (const std::string &pass : userPasses)
    add("--run-pass", pass);
  return flags;
}

void Options::parse(std::span<const std::string> words) {
  FlagParser parser(
      "acc-compile MODEL [flags]",
      "Compiles a .onnx, .pt, .pt2 or .mlir model into an executable that trains it.");
  parser.group("Input");
  parser.add({{"--input-shape"},
              "NAME=SIZES[:TYPE]",
              "an input of a TorchScript file, as in tokens=batch,128:int64",
              append(inputShapes)});
  parser.group("Output");
  parser.add({{"-o", "--output"},
              "FILE",
              "the executable (default: the model's name without extension)",
              store(output)});
  parser.add(toggle("--strict", "turn warnings about the model into errors", strict));
  parser.add(toggle("--specialise",
                    "MODEL is an executable: write only its program, for other --devices or --dim",
                    specialise));
  // With --specialise: the program is for this build's runtime, whatever the executable's is.
  parser.add(toggle("--rebuild", "", rebuild));
  // With a MODEL, standard input has a stretch of a running script. Only acc-launch has use for
  // this.
  parser.add(toggle("--script-function", "", script));
  // Micro-batches that the planner chose for another stretch, and that this one may do without.
  parser.add({{"--script-micro-batches"}, "K", "", storeCount(program.gradAccum, largestSize)});
  declareProgramFlags(parser, program);

  parser.group("Looking inside");
  parser.add(toggle("--explain",
                    "print each setting with its source, and the plan: shardings, memory, traffic",
                    explain));
  parser.add({{"--explain-json"}, "FILE", "write the plan as JSON", store(explainJson)});
  parser.add({{"--report"},
              "FILE",
              "write the plan, its timeline and each pass's IR as one HTML page",
              store(report)});
  parser.add(toggle("--plan-only", "stop after the plan, without reading the weights", planOnly));
  parser.add({{"--dump-passes"},
              "DIR",
              "write the IR after every pass, and the kernels",
              store(dumpFolder)});
  parser.add(choice("--emit", "PHASE", "print the IR after a phase and stop", phaseNames(), emit));
  parser.add(toggle("--list-ops", "print the ops that can be imported", listOps));

  parser.group("Your own passes");
  parser.add({{"--load-pass-plugin"},
              "FILE",
              "a shared library that registers MLIR passes",
              [&](const std::string &word) {
                program.plugins.push_back(std::filesystem::current_path() / word);
              }});
  parser.add({{"--run-pass"},
              "PHASE=PASS",
              "run a pass or an MLIR pipeline at the end of one of the phases of --emit",
              append(program.userPasses)});

  config::Config config;
  config.declareFlags(parser);
  std::vector<std::string> files = parser.parse(words);
  if (files.size() > 1)
    throw InputError("expected one model, but got " + join(files, " and "));
  if (!files.empty())
    model = files.front();
  if (model.empty() && !listOps && !script)
    throw InputError(
        "expected a model, as in `acc-compile model.onnx --strategy fsdp`; see --help");
  // An executable and a script bring all their settings with them.
  if (!listOps && !script && !specialise) {
    settings = config.resolve(config::Subject::ModelFile);
    settings.apply(parser);
  }
  if (program.strategy == "zero3")
    program.strategy = "fsdp";
}

} // namespace acc
