// What the importer and the passes have to say about a model.
#pragma once

#include "acc/IR/Step.h"
#include "acc/Support/Error.h"

namespace acc {

struct Message {
  /// "error", "warning" or "note".
  std::string severity;
  /// The model's node that it is about, or "".
  std::string source;
  std::string text;

  std::string line() const { return source.empty() ? text : source + ": " + text; }
  bool operator==(const Message &) const = default;
};

using Messages = std::vector<Message>;

std::string linesOf(const Messages &messages);

/// The model cannot be compiled as asked.
class Rejection : public InputError {
public:
  explicit Rejection(Messages reasons, std::string phase = "")
      : InputError(linesOf(reasons)), reasons(std::move(reasons)), phase(std::move(phase)) {}

  Messages reasons;
  /// In which a pass has refused it.
  std::string phase;
};

/// Collects a context's diagnostics.
class Diagnostics {
public:
  Diagnostics(MLIRContext &context, bool strict);

  /// Passes the notes and warnings so far to `listener`. Throws Rejection for a warning, if strict.
  void report() { report(take()); }
  void report(const Messages &taken) const;
  Messages take() { return std::exchange(messages, {}); }
  /// Forgets the others.
  Messages takeErrors();

  /// By default it prints them.
  std::function<void(const Message &)> listener;

private:
  bool strict;
  Messages messages;
  ScopedDiagnosticHandler handler;
};

} // namespace acc
