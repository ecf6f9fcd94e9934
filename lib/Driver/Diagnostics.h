// MLIR's diagnostics, in the words of a command-line tool.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

/// Collects a context's diagnostics, each led by the source node that it is about.
class Diagnostics {
public:
  Diagnostics(MLIRContext &context, bool strict);

  struct Remarks {
    std::vector<std::string> warnings, notes;
  };

  /// Prints the notes and warnings so far. Throws InputError for a warning, if strict.
  void report() { report(takeRemarks()); }
  void report(const Remarks &taken) const;
  Remarks takeRemarks() { return std::exchange(remarks, {}); }
  /// Returns the errors so far, a line each, and forgets all.
  std::string takeErrors();

private:
  bool strict;

  std::vector<std::string> errors;
  Remarks remarks;
  ScopedDiagnosticHandler handler;
};

} // namespace acc
