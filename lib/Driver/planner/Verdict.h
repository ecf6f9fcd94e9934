// Predictions and the planner's trials, in words and as JSON.
#pragma once

#include "../Json.h"
#include "Search.h"

namespace acc {

std::string explainForecast(const Forecast &forecast);
/// The winner comes first.
std::string summarizeTrials(ArrayRef<Trial> trials);
/// "" if there are none.
std::string explainTrials(ArrayRef<Trial> trials);

llvm::json::Object toJson(const Forecast &forecast);
llvm::json::Array toJson(ArrayRef<Trial> trials);

} // namespace acc
