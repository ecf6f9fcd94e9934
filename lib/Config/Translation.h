// From entries to acc's flags.
#pragma once

#include "Entries.h"

#include "acc/Config/Config.h"

namespace acc::config {

/// The library that Accelerate would hand the model to.
enum class Engine : uint8_t { Plain, Fsdp, DeepSpeed, Megatron };

class Translation {
public:
  using Sources = std::vector<Entry *>;

  Translation(Subject subject, const FlagValues &given, const FlagValues &compiled)
      : subject(subject), given(given), compiled(compiled) {}

  /// Sets a flag of acc-compile, unless the command line did. An executable can only be compared
  /// with it.
  void compileWith(const std::string &flag, const std::string &value, const Sources &sources);
  /// Sets a flag of acc-launch, unless the command line did.
  void launchWith(const std::string &flag, const std::string &value, const Sources &sources);
  /// Sets a flag of the executable.
  void runWith(const std::string &flag, const std::string &value, const Sources &sources);
  void setVariable(const std::string &name, const std::string &value, const Sources &sources);

  /// What the command line or the executable has for a flag of acc-compile, else what was set.
  std::optional<std::string> valueOf(const std::string &flag) const;
  bool isGiven(const std::string &flag) const { return given.contains(flag); }
  static void dismiss(const Sources &sources, const std::string &reason);

  const Subject subject;
  Engine engine = Engine::Plain;
  /// What chose the engine, or null.
  Entry *engineSource = nullptr;
  /// Whether the count of ranks, and the file, are acc's own and not Accelerate's.
  bool isCountOwn = false, isFileOwn = false;
  /// Among which the batch is divided, if the settings say.
  std::optional<int64_t> dataRanks;
  /// Whether each of those would make a batch of its own under the command that acc replaces.
  bool hasBatchPerDevice = false;
  Entries entries;
  Settings settings;

private:
  void set(const std::string &flag, const std::string &value, const Sources &sources);
  void compare(const std::string &flag, const std::string &value, const Sources &sources);

  const FlagValues &given;
  const FlagValues &compiled;
};

/// Sets `engine`, and dismisses the sections of the others. `deepSpeedFile` is the flag that named
/// a file of DeepSpeed's, or null.
void chooseEngine(Translation &translation, Entry *deepSpeedFile);
/// Devices and machines, the strategy and the mesh, offloading and recomputation.
void translateDistribution(Translation &translation);
/// Precision, the batch, the optimizer, the schedule, clipping and trackers.
void translateTraining(Translation &translation);

} // namespace acc::config
