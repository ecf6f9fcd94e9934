#include "pipeline/Diagnostics.h"

#include "llvm/ADT/StringExtras.h"

namespace acc {

std::string linesOf(const Messages &messages) {
  return llvm::join(llvm::map_to_vector<0>(messages, std::mem_fn(&Message::line)), "\n");
}

static Messages withSeverity(Messages messages, StringRef severity) {
  std::erase_if(messages, [&](const Message &message) { return message.severity != severity; });
  return messages;
}

Diagnostics::Diagnostics(MLIRContext &context, bool strict)
    : listener([](const Message &message) {
        llvm::errs() << "acc-compile: " << message.severity << ": " << message.line() << "\n";
      }),
      strict(strict), handler(&context, [this](Diagnostic &diagnostic) {
        DiagnosticSeverity severity = diagnostic.getSeverity();
        Message message{severity == DiagnosticSeverity::Error     ? "error"
                        : severity == DiagnosticSeverity::Warning ? "warning"
                                                                  : "note",
                        sourceName(diagnostic.getLocation()), diagnostic.str()};
        if (!llvm::is_contained(messages, message))
          messages.push_back(message);
      }) {
  context.printOpOnDiagnostic(false);
}

void Diagnostics::report(const Messages &taken) const {
  Messages warnings = withSeverity(taken, "warning");
  if (strict && !warnings.empty()) {
    warnings.back().text += " (an error under --strict)";
    throw Rejection(warnings);
  }
  llvm::for_each(withSeverity(taken, "note"), listener);
  llvm::for_each(warnings, listener);
}

Messages Diagnostics::takeErrors() { return withSeverity(take(), "error"); }

} // namespace acc
