// The IR after each pass, kept for the report.
#pragma once

#include "acc/Support/Json.h"

#include "acc/IR/Step.h"

#include "mlir/Pass/Pass.h"

namespace acc {

class PassHistory {
public:
  /// A null pass is the import, which begins the history anew.
  void add(Pass *pass, ModuleOp after);

  /// Each has a `name` and a `summary`. If it changed anything, also the counts of its `ops`, and
  /// its `ir`, deflated and in base 64.
  const Json &passes() const { return entries; }

private:
  Json entries = Json::array();
  std::string latest;
};

} // namespace acc
