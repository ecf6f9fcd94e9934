// Accelerate's YAML and launch flags, and DeepSpeed's JSON, as acc's own flags.
#pragma once

#include "acc/Config/Settings.h"
#include "acc/Support/Flags.h"

#include <filesystem>

namespace acc::config {

/// What the settings are for.
enum class Subject : uint8_t {
  ModelFile,
  Executable,
  Script,
  /// They come from a running script's own code, as its plugins do.
  Code
};

/// Flags by their long names, spelt with dashes. A switch has the value "".
using FlagValues = std::map<std::string, std::string>;

/// From words such as "--strategy=fsdp".
FlagValues flagValues(std::span<const std::string> words);

class Config {
public:
  /// Declares --config-file, and those of Accelerate's flags that the parser lacks, so it comes
  /// after the tool's own. The parser then reports to this object.
  void declareFlags(FlagParser &parser);

  /// Reads the files, and keeps what the command line does not override. `compiled` holds an
  /// executable's flags. Throws InputError.
  Settings resolve(Subject subject, const FlagValues &compiled = {}) const;

private:
  FlagValues given;
  /// Whether the ranks were counted by -n or --devices, and not in Accelerate's words.
  bool isCountOwn = false;
};

/// The same for JSON that a running script has, in the form of Accelerate's or DeepSpeed's file.
Settings translateFromCode(const std::string &json, bool isDeepSpeeds);

/// How acc-config's files begin. Under them, a script's batch is the global one.
inline constexpr std::string_view ownFileMark = "# Written by acc-config";

/// Where acc-config writes: $ACC_CONFIG_FILE, else acc/default_config.yaml in $XDG_CONFIG_HOME or
/// ~/.config.
std::filesystem::path ownDefaultFile();

/// The file that applies without --config-file, if there is one.
std::optional<std::filesystem::path> findDefaultFile(Subject subject);

} // namespace acc::config
