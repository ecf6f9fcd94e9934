// What has been found out about one model of GPU with one set of libraries.
//
// The cache has a text file for each: the machine, and then a line for each verdict.
#pragma once

#include "check/Bench.h"

#include <filesystem>

namespace acc::runtime::cuda {

class Verdicts {
public:
  /// `machine` is one line with all that the verdicts depend on.
  explicit Verdicts(const std::string &machine);

  /// Null if the question has not been answered.
  const Finding *find(const std::string &question) const;
  /// A cache that cannot be written to only makes the next run ask again.
  void record(const std::string &question, const Finding &finding);

private:
  std::string machine;
  std::filesystem::path path;
  std::map<std::string, Finding> known;
};

} // namespace acc::runtime::cuda
