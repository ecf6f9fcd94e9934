#include "acc/Config/ProgramOptions.h"

#include "acc/Program/CallKinds.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc {

static auto storeCount(auto &option, int64_t most) {
  return [&option, most](const std::string &word) { option = parseInteger(word, 1, most); };
}

void declareSharedFlags(FlagParser &parser, ProgramOptions &options, Inspection &inspection) {
  parser.group("Distribution");
  parser.add(
      choice("--strategy", "NAME", "what is sharded",
             {"single", "ddp", "zero1", "zero2", "fsdp", "zero3", "hsdp", "tp", "pp", "auto"},
             options.strategy));
  parser.add({{"--devices"},
              "N",
              "ranks in all (default: the visible GPUs or TPUs; on CPU, 2)",
              storeCount(options.devices, mostDevices)});
  parser.add(
      {{"--num-machines"},
       "N",
       "the machines that they are on, for hsdp and the planner (default: as few as hold them)",
       storeCount(options.machines, mostDevices)});
  parser.add({{"--mesh"},
              "AXES",
              "devices along the axes dp, fsdp, tp, pp, cp and ep, as in fsdp=4,tp=2, instead of a "
              "strategy",
              [&](const std::string &word) { options.mesh = Mesh::parse(word); }});
  parser.add(choice("--pipeline-schedule", "NAME",
                    "the order of a pipeline's work, by default the quickest that fits",
                    {"1f1b", "interleaved", "zero-bubble"}, options.pipelineSchedule));
  parser.add(toggle("--sequence-parallel", "with tp, split the sequence between the split layers",
                    options.sequenceParallel));
  parser.add({{"--shard"},
              "REGEX=SPEC",
              "pin the sharding of parameters: `whole`, or an axis or _ for each dimension, as in "
              "fc1.weight=tp,_",
              append(options.pins)});
  parser.add(choice("--target", "NAME", "what runs it, by default cuda if a GPU is visible",
                    {"cpu", "cuda", "tpu", "pjrt"}, options.target));
  parser.add({{"--pjrt-plugin"},
              "FILE",
              "for --target pjrt: the shared library that drives the devices",
              [&](const std::string &word) {
                options.pjrtPlugin = std::filesystem::current_path() / word;
              }});
  parser.add({{"--arch"},
              "NAME",
              "sm_80 or later; x86-64-v3 or x86-64-v4 (default: this machine's)",
              store(options.arch)});
  parser.add({{"--hardware"},
              "NAME",
              "what times are predicted for: cpu, a GPU such as a100, h100 or l40s, or a JSON file "
              "(default: the usual one for --arch)",
              store(options.hardware)});
  parser.add(
      {{"--decompose"},
       "KIND",
       "compute attention, convolution, grouped or matmul without the library, or one kind of them "
       "that a run has named",
       [&](const std::string &word) {
         if (!program::namesKinds(word))
           throw InputError("expected attention, convolution, grouped, matmul, or a kind such as "
                            "attention/64/causal, not '" +
                            word + "'");
         options.decomposed.push_back(word);
       }});

  parser.group("Memory and precision");
  parser.add({{"--recompute"},
              "WHAT",
              "compute activations again instead of keeping them: none, in all blocks, or auto for "
              "as few as fit (default none)",
              [&](const std::string &word) {
                options.recompute = parseChoice(word, {"none", "blocks", "auto"});
                options.recomputeIsGiven = true;
              }});
  parser.add({{"--offload"},
              "WHAT",
              "keep the optimizer's moments in host memory, or the parameters too: none optimizer "
              "params (default none)",
              [&](const std::string &word) {
                options.offload = parseChoice(word, {"none", "optimizer", "params"});
                options.offloadIsGiven = true;
              }});
  parser.add(toggle("--offload-activations",
                    "keep in host memory what only the backward pass still needs",
                    options.offloadsActivations));
  parser.add({{"--offload-dir"},
              "DIR",
              "keep what is offloaded in files there, instead of in host memory",
              [&](const std::string &word) {
                options.offloadFolder = std::filesystem::current_path() / word;
              }});
  parser.add({{"--memory-limit"},
              "SIZE",
              "refuse a plan that needs more on a device, as in 16GiB (default: the GPU's)",
              [&](const std::string &word) { options.memoryLimit = parseBytes(word); }});

  parser.add({{"--grad-accum"},
              "K",
              "split each step into K micro-batches (default 1; in a pipeline, 4 for each stage)",
              [&](const std::string &word) {
                options.gradAccum = parseInteger(word, 1, largestSize);
                options.gradAccumIsGiven = true;
              }});
  parser.add(choice("--mixed-precision", "TYPE", "the type of matrix products",
                    {"no", "bf16", "fp16", "fp8"}, options.mixedPrecision));

  parser.group("Looking inside");
  parser.add(toggle("--explain",
                    "print each setting with its source, and the plan: shardings, memory, traffic",
                    inspection.explain));
  parser.add({{"--report"},
              "FILE",
              "write the plan, its timeline and each pass's IR as one HTML page",
              store(inspection.report)});
  parser.add({{"--dump-passes"},
              "DIR",
              "write the IR after every pass, and the kernels",
              store(inspection.dumpFolder)});
  parser.add(toggle("--strict", "turn warnings about the model into errors", inspection.strict));
}

void declareModelFlags(FlagParser &parser, ProgramOptions &options) {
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
  // An executable says what it has found, when it asks to be specialised for a GPU.
  parser.add({{"--gpu-bytes"}, "N", "", storeCount(options.gpuBytes, INT64_MAX)});

  parser.group("Your own passes");
  parser.add({{"--load-pass-plugin"},
              "FILE",
              "a shared library that registers MLIR passes",
              [&](const std::string &word) {
                options.plugins.push_back(std::filesystem::current_path() / word);
              }});
  parser.add({{"--run-pass"},
              "PHASE=PASS",
              "run a pass or an MLIR pipeline at the end of one of the phases of --emit",
              append(options.userPasses)});
}

std::vector<std::string> ProgramOptions::toFlags() const {
  std::vector<std::string> flags;
  auto add = [&](std::string_view name, const auto &value) {
    if (!text(value).empty())
      flags.push_back(text(name, "=", value));
  };
  add("--strategy", strategy);
  add("--target", target);
  add("--arch", arch);
  add("--pjrt-plugin", pjrtPlugin);
  add("--grad-accum", gradAccum);
  add("--mixed-precision", mixedPrecision);
  for (const auto &[name, what] : {std::pair("--recompute", recompute), {"--offload", offload}})
    if (what != "none")
      add(name, what);
  add("--offload-dir", offloadFolder);
  if (offloadsActivations)
    flags.emplace_back("--offload-activations");
  add("--pipeline-schedule", pipelineSchedule);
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
  if (mesh && (mesh->tp * mesh->pp * mesh->cp * mesh->ep > 1 ||
               (mesh->layout().size() > 1 && !meshIsImplied)))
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

} // namespace acc
