// Predictions and the planner's trials, in words and as JSON.
#pragma once

#include "acc/Support/Json.h"
#include "planner/Search.h"

namespace acc {

std::string explainForecast(const Forecast &forecast);
/// The winner comes first.
std::string summarizeTrials(ArrayRef<Trial> trials);
/// "" if there are none.
std::string explainTrials(ArrayRef<Trial> trials);

Json toJson(const Forecast &forecast);
Json toJson(ArrayRef<Trial> trials);

} // namespace acc
