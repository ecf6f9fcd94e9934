#include "Diagnostics.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc {

Diagnostics::Diagnostics(MLIRContext &context, bool strict)
    : strict(strict), handler(&context, [this](Diagnostic &diagnostic) {
        std::string source = sourceName(diagnostic.getLocation());
        std::string line = (source.empty() ? "" : source + ": ") + diagnostic.str();
        DiagnosticSeverity severity = diagnostic.getSeverity();
        std::vector<std::string> &lines = severity == DiagnosticSeverity::Error ? errors
                                          : severity == DiagnosticSeverity::Warning
                                              ? remarks.warnings
                                              : remarks.notes;
        if (!llvm::is_contained(lines, line))
          lines.push_back(line);
      }) {
  context.printOpOnDiagnostic(false);
}

void Diagnostics::report(const Remarks &taken) const {
  if (strict && !taken.warnings.empty())
    throw InputError(join(taken.warnings, "\n") + " (an error under --strict)");
  for (const std::string &note : taken.notes)
    llvm::errs() << "acc-compile: note: " << note << "\n";
  for (const std::string &warning : taken.warnings)
    llvm::errs() << "acc-compile: warning: " << warning << "\n";
}

std::string Diagnostics::takeErrors() {
  remarks = {};
  return join(std::exchange(errors, {}), "\n");
}

} // namespace acc
