#include "train/Options.h"

#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>

namespace acc::runtime {

using Word = const std::string &;

static double parseAmount(Word word) {
  double amount = parseNumber(word, 0, std::numeric_limits<double>::max());
  if (amount > std::numeric_limits<float>::max())
    throw InputError(text(word, " is too large for a float32"));
  return amount;
}

static std::array<double, 2> parseBetas(Word word) {
  size_t comma = word.find(',');
  if (comma == std::string::npos)
    throw InputError(text("expected two numbers, such as 0.9,0.999, not '", word, "'"));
  std::array betas{parseNumber(word.substr(0, comma), 0, 1),
                   parseNumber(word.substr(comma + 1), 0, 1)};
  for (double beta : betas)
    if (static_cast<float>(beta) == 1)
      throw InputError("each beta must be below 1");
  return betas;
}

/// Turns `--betas A B` into `--betas A,B`.
static std::vector<std::string> joinBetas(std::span<const std::string> words) {
  std::vector<std::string> joined;
  for (Word word : words) {
    bool number = std::isdigit(static_cast<unsigned char>(word[0])) || word[0] == '.';
    if (number && joined.size() >= 2 && joined.end()[-2] == "--betas" &&
        joined.back().find(',') == std::string::npos)
      joined.back() += ',' + word;
    else
      joined.push_back(word);
  }
  return joined;
}

static std::string parsePath(Word word) {
  if (word.empty())
    throw InputError("expected a path, not ''");
  return word;
}

static void addDataFlags(FlagParser &parser, Options &options) {
  parser.group("Data");
  parser.add({{"--data"},
              "SOURCE",
              "a .parquet, .arrow, .jsonl or .csv file, a folder of them, or what datasets saves; "
              "an .npz, .npy or .safetensors file, or a folder of .npy files; a .bin of uint16 "
              "tokens; or 'synthetic'",
              [&](Word word) { options.data = parsePath(word); }});
  parser.add({{"--column"},
              "INPUT=NAMES",
              "the data's column for an input, or several as its features, as in labels=target or "
              "x=age,height",
              [&](Word word) {
                size_t equals = word.find('=');
                if (equals == std::string::npos || equals + 1 == word.size())
                  throw InputError(text("expected INPUT=NAMES, not '", word, "'"));
                std::vector<std::string> &names = options.columns[word.substr(0, equals)] = {};
                std::istringstream list(word.substr(equals + 1));
                for (std::string name; std::getline(list, name, ',');)
                  names.push_back(name);
              }});
  if (options.trains())
    parser.add({{"--pack"},
                "",
                "join a table's rows of tokens, and cut them into rows of the compiled length",
                [&](Word) { options.packs = true; }});
  parser.add(
      {{"--no-shuffle"}, "", "take the rows in order", [&](Word) { options.shuffle = false; }});
  parser.add({{"--seed"},
              "N",
              text("for shuffling, dropout and synthetic data (default: ", options.seed, ')'),
              [&](Word word) { options.seed = parseInteger(word, 0); }});
}

static std::vector<Flag> loopFlags(Options &options) {
  return {{{"--epochs"},
           "N",
           "stop after N passes over the data (default: 1, unless --steps is given); 0 only "
           "evaluates or predicts",
           [&](Word word) { options.epochs = parseInteger(word, 0); }},
          {{"--steps"},
           "N",
           "stop after N optimizer steps",
           [&](Word word) { options.steps = parseInteger(word, 0); }},
          {{"--drop-last"},
           "",
           "skip the last batch of an epoch if it is short",
           [&](Word) { options.dropLast = true; }},
          {{"--eval-data"},
           "SOURCE",
           "log the loss of this data at the end, in evaluation mode",
           [&](Word word) { options.evalData = parsePath(word); }},
          {{"--eval-every"}, "N", "evaluate every N steps too", [&](Word word) {
             options.evalEvery = parseInteger(word, 1);
           }}};
}

static std::vector<Flag> optimizerFlags(Options &options, const std::string &optimizer) {
  std::vector<Flag> flags;
  auto addIf = [&](bool applies, Flag flag) {
    if (!applies) {
      flag.help.clear();
      flag.set = [optimizer](Word) {
        throw InputError(
            text("this program's optimizer is ", optimizer,
                 ", which has no such setting; acc-compile --optimizer chooses another"));
      };
    }
    flags.push_back(std::move(flag));
  };
  auto amount = [](std::string name, std::string_view help, double &value) -> Flag {
    return {{std::move(name)}, "X", text(help, " (default: ", value, ')'), [&value](Word word) {
              value = parseAmount(word);
            }};
  };

  flags.push_back(amount("--lr", "the learning rate", options.learningRate));
  flags.push_back(amount("--weight-decay", "for every trained parameter", options.weightDecay));
  addIf(optimizer == "sgd", amount("--momentum", "the momentum factor", options.momentum));
  addIf(optimizer != "sgd", {{"--betas"},
                             "A,B",
                             text("the decay of the two moments (default: ", options.betas[0], ',',
                                  options.betas[1], ')'),
                             [&](Word word) { options.betas = parseBetas(word); }});
  addIf(optimizer != "sgd", amount("--eps", "added to the update's denominator", options.eps));
  flags.push_back({{"--clip-grad-norm"},
                   "X",
                   "scale the gradient down to a norm of at most X (default: none)",
                   [&](Word word) {
                     options.clipGradNorm =
                         word == "none" ? std::nullopt : std::optional(parseAmount(word));
                     if (options.clipGradNorm == 0)
                       throw InputError("0 would erase the gradient; write none for no clipping");
                   }});
  flags.push_back({{"--loss-scale"},
                   "S",
                   text("in fp16, the first scale of the loss (default: ", usualLossScale, ')'),
                   [&](Word word) {
                     options.lossScale = parseAmount(word);
                     if (options.lossScale < leastLossScale)
                       throw InputError(text("the scale must be at least ", leastLossScale));
                   }});
  flags.push_back({{"--loss-scale-window"},
                   "N",
                   text("in fp16, double the scale after N steps without an overflow (default: ",
                        usualLossScaleWindow, ')'),
                   [&](Word word) { options.lossScaleWindow = parseInteger(word, 1); }});
  return flags;
}

static std::vector<Flag> scheduleFlags(Options &options) {
  return {
      {{"--schedule"},
       "NAME",
       text("constant, or a linear or cosine decay (default: ", options.schedule, ')'),
       [&](Word word) { options.schedule = parseChoice(word, {"constant", "linear", "cosine"}); }},
      {{"--warmup-steps"},
       "N",
       "raise the rate over the first N steps (default: 0)",
       [&](Word word) { options.warmupSteps = parseInteger(word, 0); }},
      {{"--warmup-curve"},
       "NAME",
       "linear, or log as in DeepSpeed (default: linear)",
       [&](Word word) { options.warmupCurve = parseChoice(word, {"linear", "log"}); }},
      {{"--warmup-from"},
       "F",
       "start at this fraction of --lr (default: 0)",
       [&](Word word) { options.warmupFrom = parseNumber(word, 0, 1); }},
      {{"--decay-steps"},
       "N",
       "end the decay at step N (default: with the run)",
       [&](Word word) { options.decaySteps = parseInteger(word, 1); }},
      {{"--decay-to"}, "F", "end it at this fraction of --lr (default: 0)", [&](Word word) {
         options.decayTo = parseNumber(word, 0, 1);
       }}};
}

static std::vector<Flag> checkpointFlags(Options &options) {
  return {
      {{"--checkpoint-every"},
       "N",
       "save the run every N steps, and not only on SIGTERM; the same command resumes it",
       [&](Word word) { options.checkpointEvery = parseInteger(word, 1); }},
      {{"--keep-checkpoints"},
       "K",
       "remove all but the newest K (default: keep all)",
       [&](Word word) { options.keepCheckpoints = parseInteger(word, 1); }},
      {{"--checkpoint-memory"},
       "SIZE",
       "the most that a rank may copy, to save in the background (default: half of what is free)",
       [&](Word word) { options.checkpointMemory = word == "0" ? 0 : parseBytes(word); }},
      {{"--resume-anyway"},
       "",
       "resume though the model's file, the data, the batch size or the seed has changed",
       [&](Word) { options.resumeAnyway = true; }},
      {{"--overwrite"},
       "",
       "start again, and replace the model and checkpoints in --out once the new model is whole",
       [&](Word) { options.overwrite = true; }}};
}

static Flag trackerFlag(std::vector<std::string> &trackers) {
  return {{"--report-to"},
          "NAMES",
          "also log to tensorboard, wandb or comet, with commas between; or to none",
          [&](Word word) {
            std::istringstream names(word + ',');
            for (std::string name; std::getline(names, name, ',');) {
              name = parseChoice(name == "comet_ml" ? "comet" : name,
                                 {"tensorboard", "wandb", "comet", "none"});
              if (name == "none")
                trackers.clear();
              else if (std::ranges::count(trackers, name) == 0)
                trackers.push_back(name);
            }
          }};
}

static void addFileFlags(FlagParser &parser, Options &options) {
  parser.group("Files");
  parser.add(
      {{"--out"},
       "DIR",
       options.trains()
           ? text("for metrics.jsonl and the trained model (default: ", options.out.string(), ')')
           : "for the trace of --profile",
       [&](Word word) {
         options.out = parsePath(word);
         options.outIsGiven = true;
       }});
  parser.add({{"--no-save"}, "", "write the log alone", [&](Word) { options.save = false; }});
  parser.add({{"--weights"},
              "FILE",
              "start from these weights instead of those compiled in",
              [&](Word word) { options.weights = parsePath(word); }});
  parser.add({{"--predict"},
              "FILE.npz",
              text("write the model's outputs for each row of ",
                   options.trains() ? "--eval-data, or else of --data, after training" : "--data"),
              [&](Word word) {
                if (!word.ends_with(".npz"))
                  throw InputError(text("expected the name of an .npz file, not '", word, "'"));
                options.predict = word;
              }});
  parser.add({{"--profile"},
              "",
              "time the first steps, print the top kernels, and write trace.json for Perfetto "
              "into --out",
              [&](Word) { options.profile = true; }});
}

static void addGroup(FlagParser &parser, std::string title, std::vector<Flag> flags) {
  parser.group(std::move(title));
  for (Flag &flag : flags)
    parser.add(std::move(flag));
}

static void parseAll(const FlagParser &parser, std::span<const std::string> words) {
  if (std::vector<std::string> others = parser.parse(joinBetas(words)); !others.empty())
    throw InputError(text("unexpected argument '", others.front(), "'; see --help"));
}

Options parseOptions(std::span<const std::string> words, const std::string &name,
                     const std::string &optimizer) {
  Options options;
  options.out = name + "-out";
  if (optimizer == "adamw")
    options.weightDecay = 1e-2;

  FlagParser parser(text("[acc-launch] ", name, " --data SOURCE [flags]"),
                    "Trains the model that acc-compile built into this executable.");
  addDataFlags(parser, options);
  addGroup(parser, "Training and evaluation", loopFlags(options));
  addGroup(parser, text("Optimizer (", optimizer, ", as in torch.optim)"),
           optimizerFlags(options, optimizer));
  addGroup(parser, "Schedule", scheduleFlags(options));
  addFileFlags(parser, options);
  parser.add(trackerFlag(options.reportTo));
  addGroup(parser, "Checkpoints", checkpointFlags(options));
  parseAll(parser, words);

  if (options.data.empty() && (options.trains() || options.evalData.empty()))
    throw InputError("--data is required: give a file, a folder or 'synthetic'; see --help");
  if (options.overwrite && options.resumeAnyway)
    throw InputError("--overwrite starts again, and --resume-anyway does not; give one of them");
  if (options.evalEvery && options.evalData.empty())
    throw InputError("--eval-every needs --eval-data");
  if (!options.trains() && options.evalData.empty() && !options.predict)
    throw InputError(text(options.steps == 0 ? "--steps" : "--epochs",
                          " 0 leaves nothing to do without --eval-data or --predict"));
  return options;
}

Options parseInferenceOptions(std::span<const std::string> words, const std::string &name) {
  Options options{.steps = 0};
  FlagParser parser(text("[acc-launch] ", name, " --data SOURCE --predict FILE.npz [flags]"),
                    "Runs the model that acc-compile built into this executable.");
  addDataFlags(parser, options);
  addFileFlags(parser, options);

  std::vector<Flag> training = loopFlags(options);
  std::ranges::move(optimizerFlags(options, ""), std::back_inserter(training));
  std::ranges::move(scheduleFlags(options), std::back_inserter(training));
  std::ranges::move(checkpointFlags(options), std::back_inserter(training));
  training.push_back(trackerFlag(options.reportTo));
  for (Flag &flag : training) {
    flag.help.clear();
    flag.set = [](Word) {
      throw InputError("this program was compiled with --inference, so it can only --predict");
    };
  }
  addGroup(parser, "Only for programs compiled without --inference", std::move(training));
  parseAll(parser, words);

  if (!options.predict)
    throw InputError("this program was compiled with --inference, so it needs --predict FILE.npz");
  if (options.profile && options.out.empty())
    options.out = name + "-out";
  return options;
}

} // namespace acc::runtime
