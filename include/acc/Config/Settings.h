// What config files and Accelerate's flags come to.
#pragma once

#include "acc/Support/Flags.h"
#include "acc/Target/Mesh.h"

#include <map>
#include <optional>

namespace acc::config {

struct Setting {
  /// One of acc's flags, or an environment variable.
  std::string name;
  /// Empty for a switch.
  std::string value;
  /// "fsdp.yaml: mixed_precision".
  std::string source;

  /// "--strategy=fsdp".
  std::string word() const { return value.empty() ? name : name + '=' + value; }
};

/// A step's rows as DeepSpeed counts them: those of a device, times the accumulation steps, times
/// the data ranks.
struct BatchRule {
  std::optional<int64_t> perDevice, steps, total;
  std::string source;

  struct Batch {
    int64_t rows = 0, steps = 1;
    /// "2×4×2 = 16", and what each number is.
    std::string sum;
  };

  bool isEmpty() const { return !perDevice && !steps && !total; }
  /// `usualRows` is what all devices take at once if the rule does not say. Throws InputError if
  /// its numbers disagree.
  Batch apply(int64_t dataRanks, int64_t usualRows) const;
};

struct Settings {
  /// For the tool that asked, for the executable, and for the environment of both.
  std::vector<Setting> own, run, variables;
  /// The tool's own flags that the command line gave.
  std::vector<Setting> given;
  BatchRule batch;
  /// Set by the tool that applies the rule.
  std::string batchSum;

  struct Unneeded {
    /// The file is empty for a flag.
    std::string file, key, reason;
  };
  std::vector<Unneeded> unneeded;
  /// Those that were read.
  std::vector<std::string> files;
  std::vector<std::string> notes, warnings;
  bool quiet = false;

  /// Gives `own` to the parser, and sets `variables`. Throws InputError, naming the source.
  void apply(const FlagParser &parser) const;
  void setVariables() const;
  std::vector<std::string> runFlags() const;

  /// Prints the notes and warnings, and unless `explained` what is not needed, to standard error.
  void report(std::string_view tool, bool explained) const;
  /// A table of each setting with its source. Those of `chosen`, such as "--strategy=ddp", are
  /// listed even if nothing asked for them.
  std::string explain(std::span<const std::string> chosen = {}) const;
};

} // namespace acc::config
