// One rank's share of running a compiled program.
#pragma once

#include "acc/Program/Bundle.h"
#include "job/Job.h"
#include "train/Options.h"

namespace acc::runtime {

/// An executable, and what its command line asks of it.
struct Invocation {
  /// Throws InputError.
  Invocation(std::filesystem::path path, std::vector<std::string> given);

  std::filesystem::path executable;
  std::shared_ptr<const program::Bundle> bundle;
  program::Program compiled;
  /// The flags that a config file set at compile time, and those of the command line.
  std::vector<std::string> defaults, words;
  Options options;
};

/// Returns the exit status.
int runProgram(Job &job, const Invocation &invocation);

} // namespace acc::runtime
