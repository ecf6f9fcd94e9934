// --report: one page that needs no other file.
#pragma once

#include "report/PassHistory.h"
#include "report/Plan.h"

namespace acc {

struct ReportSubject {
  std::string model, settings;
  const Plan &plan;
  /// Planned with `FunctionOptions::listsUsage`.
  ModuleOp module;
  const Hardware &hardware;
  const PassHistory &history;
};

std::string renderReport(const ReportSubject &subject);

} // namespace acc
