#include "acc/Config/Config.h"

#include "Reading.h"
#include "Translation.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Files.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <set>

namespace fs = std::filesystem;

namespace acc::config {
namespace {

constexpr std::string_view noFile = "none";

/// Accelerate's flags that take no value.
const std::set<std::string> switches{"cpu",
                                     "multi_gpu",
                                     "tpu",
                                     "use_fsdp",
                                     "use_deepspeed",
                                     "use_megatron_lm",
                                     "use_parallelism_config",
                                     "enable_cpu_affinity",
                                     "same_network",
                                     "no_python",
                                     "debug",
                                     "tpu_cluster",
                                     "no_tpu_cluster",
                                     "tpu_use_sudo",
                                     "downcast_bf16",
                                     "dynamo_use_fullgraph",
                                     "dynamo_use_dynamic",
                                     "dynamo_use_regional_compilation",
                                     "fp8_use_autocast_during_eval"};

/// Keys of Accelerate's file that are no flags.
const std::set<std::string> onlyInFiles{"compute_environment", "distributed_type", "fp16",
                                        "use_cpu"};

bool isFlag(const Key &key) {
  bool isSageMakers = key.fate == Fate::Refused && !key.name.starts_with("aws");
  return !isSageMakers && !onlyInFiles.contains(key.name);
}

std::string longName(const Flag &flag) {
  auto isLong = [](const std::string &name) { return name.starts_with("--"); };
  return withDashes(*std::ranges::find_if(flag.names, isLong));
}

fs::path homeFolder(const char *variable, const char *name) {
  return environment(variable).value_or(fs::path(environment("HOME").value_or("/")) / name);
}

/// Adds an entry for each flag that stands for one of Accelerate's keys.
void addFlags(const FlagValues &given, Entries &entries) {
  for (const auto &[flag, value] : given) {
    std::string name = flag == "--devices" ? "num_processes" : flag.substr(2);
    std::ranges::replace(name, '-', '_');
    if (const Key *key = findKey(accelerateKeys(), name); key && isFlag(*key))
      entries.add({.name = name,
                   .value = switches.contains(name) ? "true" : value,
                   .written = flag == "--devices" ? flag : "--" + name,
                   .section = key->section,
                   .key = key});
  }
}

bool isWrittenByAcc(const fs::path &path) {
  std::error_code missing;
  return fs::equivalent(path, ownDefaultFile(), missing) ||
         (fs::is_regular_file(path, missing) &&
          MappedFile(path).bytes().find(ownFileMark) != std::string_view::npos);
}

/// Accelerate looks in the current folder. A file beside the one that names it serves too.
fs::path locate(const Entry &reference) {
  fs::path path = reference.value;
  fs::path beside = fs::path(reference.file).parent_path() / path;
  std::error_code missing;
  if (fs::exists(path, missing))
    return path;
  if (!fs::exists(beside, missing))
    reference.refuse(text("there is no ", path.string(), " in the current folder",
                          beside == path ? "" : ", nor beside that file"));
  return beside;
}

} // namespace

FlagValues flagValues(std::span<const std::string> words) {
  FlagValues values;
  for (const std::string &word : words) {
    size_t equals = word.find('=');
    values[word.substr(0, equals)] = equals == std::string::npos ? "" : word.substr(equals + 1);
  }
  return values;
}

fs::path ownDefaultFile() {
  std::optional<std::string> chosen = environment("ACC_CONFIG_FILE");
  return chosen && *chosen != noFile
             ? fs::path(*chosen)
             : homeFolder("XDG_CONFIG_HOME", ".config") / "acc/default_config.yaml";
}

std::optional<fs::path> findDefaultFile(Subject subject) {
  if (environment("ACC_CONFIG_FILE") == noFile)
    return std::nullopt;
  std::error_code missing;
  if (fs::exists(ownDefaultFile(), missing))
    return ownDefaultFile();
  // `acc-launch train.py` stands in for `accelerate launch train.py`.
  fs::path accelerates =
      environment("HF_HOME").value_or(homeFolder("XDG_CACHE_HOME", ".cache") / "huggingface");
  accelerates /= "accelerate/default_config.yaml";
  if (subject == Subject::Script && fs::exists(accelerates, missing))
    return accelerates;
  return std::nullopt;
}

void Config::declareFlags(FlagParser &parser) {
  parser.observe([this](const Flag &flag, const std::string &typed, const std::string &value) {
    given[longName(flag)] = value;
    if (longName(flag) == "--num-processes" || longName(flag) == "--devices")
      isCountOwn = withDashes(typed) != "--num-processes";
  });
  auto declare = [&](std::vector<std::string> names, const char *value, const char *help) {
    if (!parser.knows(names.back()))
      parser.add({std::move(names), value, help, [](const std::string &) {}});
  };
  parser.group("From Accelerate and DeepSpeed (the other flags of accelerate launch work too)");
  declare({"--config-file"}, "FILE",
          "Accelerate's YAML or DeepSpeed's JSON, or none; flags win (default: acc-config's)");
  declare({"--deepspeed-config-file"}, "FILE", "DeepSpeed's JSON");
  declare({"--gradient-accumulation-steps"}, "N", "multiply the batch by N");
  declare({"-q", "--quiet"}, "", "print no notes, such as on the keys that acc does not need");
  declare({"-t", "--tee"}, "VALUE", "");
  for (const Key &key : accelerateKeys())
    if (isFlag(key))
      declare({"--" + key.name}, switches.contains(key.name) ? "" : "VALUE", "");
}

Settings Config::resolve(Subject subject, const FlagValues &compiled) const {
  Translation translation(subject, given, compiled);
  Entries &entries = translation.entries;
  Settings &settings = translation.settings;
  settings.quiet = given.contains("--quiet");
  translation.isCountOwn = isCountOwn;
  for (const auto &[flag, value] : given)
    settings.given.push_back({flag, value, "command line"});

  auto read = [&](const fs::path &path, bool isDeepSpeeds = false) {
    settings.files.push_back(path);
    if (!isDeepSpeeds)
      translation.isFileOwn = isWrittenByAcc(path);
    return addEntries(readDocument(path), path, entries, isDeepSpeeds);
  };
  Entry named{.written = "--config-file"};
  Entry *deepSpeedFile = nullptr;
  if (auto file = given.find("--config-file"); file != given.end()) {
    if (file->second != noFile && read(file->second))
      deepSpeedFile = &named;
  } else if (std::optional<fs::path> path = findDefaultFile(subject)) {
    read(*path);
    settings.notes.push_back(
        text("reading ", path->string(), "; --config-file none leaves it out"));
    // The compiler has read it too, and its flags may have overridden it since.
    if (subject == Subject::Executable)
      entries.keepOnly({"num_machines", "machine_rank", "main_process_ip", "main_process_port",
                        "gpu_ids", "max_restarts"});
  }
  addFlags(given, entries);
  if (given.contains("--deepspeed-config-file")) {
    if (deepSpeedFile)
      named.refuse("it is a file of DeepSpeed's, and so is --deepspeed-config-file; choose one");
    deepSpeedFile = entries.take("deepspeed_config_file");
  }

  chooseEngine(translation, deepSpeedFile);
  if (Entry *reference = entries.take("deepspeed_config_file"))
    read(locate(*reference), /*isDeepSpeeds=*/true);
  entries.check();
  translateDistribution(translation);
  translateTraining(translation);
  settings.unneeded = entries.unneeded();
  return settings;
}

Settings translateFromCode(const std::string &json, bool isDeepSpeeds) {
  FlagValues none;
  Translation translation(Subject::Code, none, none);
  Entry source{.written = "the script's config"};
  addEntries(parseDocument(json), source.written, translation.entries, isDeepSpeeds);
  // The library that took it may be newer than acc.
  for (const std::string &unknown : translation.entries.takeUnknown())
    translation.settings.warnings.push_back(unknown);
  chooseEngine(translation, isDeepSpeeds ? &source : nullptr);
  translation.entries.check();
  translateDistribution(translation);
  translateTraining(translation);
  return translation.settings;
}

} // namespace acc::config
