#include "report/Verdict.h"

#include "acc/Support/Text.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace acc {

std::string explainForecast(const Forecast &forecast) {
  std::string result = text("\nA step on ", forecast.hardware, ", as predicted and not measured\n");
  for (auto [seconds, what] : {std::pair(forecast.computing, "computing"),
                               {forecast.awaitingCollectives, "waiting for collectives"},
                               {forecast.awaitingStages, "waiting for other stages"},
                               {forecast.awaitingHost, "waiting for the host's memory"},
                               {forecast.seconds, "in all"}})
    if (seconds > 0)
      result += llvm::formatv("  {0,8} {1}\n", formatSeconds(seconds), what);
  return result;
}

std::string summarizeTrials(ArrayRef<Trial> trials) {
  const Trial &best = trials.front();
  return text("chose ", best.flags(), " of ", trials.size(), " plans; a step is predicted to take ",
              formatSeconds(best.forecast.seconds), " on ", best.forecast.hardware);
}

std::string explainTrials(ArrayRef<Trial> trials) {
  if (trials.empty())
    return "";
  size_t width = 0;
  for (const Trial &trial : trials)
    width = std::max(width, trial.flags().size());
  std::string result = "\nThe plans that auto compiled, with their predicted steps\n";
  for (const Trial &trial : trials) {
    bool isPlanned = trial.refusal.empty();
    result += llvm::formatv("  {0}  {1,8}  {2,10}  {3}\n", llvm::left_justify(trial.flags(), width),
                            isPlanned ? formatSeconds(trial.forecast.seconds) : "",
                            isPlanned ? formatBytes(trial.peakBytes) : "",
                            &trial == trials.begin() ? "chosen" : trial.whyBehind(trials.front()));
  }
  return result;
}

Json toJson(const Forecast &forecast) {
  return Json{{"hardware", forecast.hardware},
              {"step_seconds", forecast.seconds},
              {"computing_seconds", forecast.computing},
              {"collective_wait_seconds", forecast.awaitingCollectives},
              {"stage_wait_seconds", forecast.awaitingStages},
              {"host_wait_seconds", forecast.awaitingHost}};
}

Json toJson(ArrayRef<Trial> trials) {
  Json list = Json::array();
  for (const Trial &trial : trials) {
    Json entry{{"flags", trial.flags()}};
    if (trial.refusal.empty()) {
      entry["peak_bytes"] = trial.peakBytes;
      entry["predicted"] = toJson(trial.forecast);
    }
    if (&trial != trials.begin())
      entry["why_behind"] = trial.whyBehind(trials.front());
    list.push_back(std::move(entry));
  }
  return list;
}

} // namespace acc
