// acc-compile's flags.
#pragma once

#include "acc/Config/ProgramOptions.h"
#include "acc/Config/Settings.h"

namespace acc {

/// For --emit: one device's step, as a PJRT plugin gets it.
inline constexpr const char *stablehloForm = "stablehlo";

struct Options : Inspection {
  std::filesystem::path model, output, explainJson;
  std::vector<std::string> inputShapes;
  ProgramOptions program;
  /// What config files and Accelerate's flags came to.
  config::Settings settings;
  std::string emit;
  bool planOnly = false, listOps = false, specialise = false, rebuild = false, serve = false;

  /// Applies the words on top of what is set. Throws InputError.
  void parse(std::span<const std::string> words);
};

} // namespace acc
