#include "observe/Metrics.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <charconv>
#include <cmath>
#include <fcntl.h>
#include <fstream>
#include <sys/file.h>
#include <thread>

namespace acc::runtime {

/// The fewest digits that read back as the same double, never looking like an integer.
static std::string jsonNumber(double value) {
  if (!std::isfinite(value))
    return "null";
  std::string digits = formatExact(value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

/// The ranks of a launcher that was killed hold the lock a moment longer. On a file system without
/// locks the run goes on unguarded.
static bool claim(const Descriptor &file) {
  for (int tries = 0; ::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries) {
    if (tries == 30)
      return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return true;
}

MetricsLog::MetricsLog(const std::filesystem::path &folder) : path(folder / "metrics.jsonl") {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    throw InputError(
        text("--out: cannot make the folder ", folder.string(), ": ", error.message()));
  file = Descriptor(
      ::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (file && !claim(file))
    throw InputError(text("another run is writing to ", folder.string(), "; choose another --out"));
  if (!file)
    throw InputError(text("cannot write ", path.string(), ": ", systemError()));
}

void MetricsLog::keepUpTo(int64_t step) {
  constexpr std::string_view opening = R"({"step": )";
  int64_t kept = 0;
  std::ifstream lines;
  if (step > 0)
    lines.open(path);
  // A line without its newline was cut short.
  for (std::string line; std::getline(lines, line) && !lines.eof() && line.starts_with(opening);
       kept += std::ssize(line) + 1) {
    int64_t number = INT64_MAX;
    std::from_chars(line.data() + opening.size(), line.data() + line.size(), number);
    if (number > step)
      break;
    lastLine = line + '\n';
  }
  if (::ftruncate(file.get(), kept) != 0)
    throw InputError(text("cannot write ", path.string(), ": ", systemError()));
}

void MetricsLog::add(const StepResult &result, double learningRate) {
  append(text(R"({"step": )", result.step, R"(, "loss": )", jsonNumber(result.loss),
              R"(, "grad_norm": )", jsonNumber(result.gradNorm), R"(, "lr": )",
              jsonNumber(learningRate), R"(, "step_ms": )",
              jsonNumber(std::round(result.time.count() * 1e6) / 1e3),
              result.lossScale ? text(R"(, "loss_scale": )", jsonNumber(*result.lossScale),
                                      R"(, "skipped": )", result.skipped ? "true" : "false")
                               : "",
              "}\n"));
}

void MetricsLog::addEvaluation(int64_t step, float loss) {
  std::string line = text(R"({"step": )", step, R"(, "eval_loss": )", jsonNumber(loss), "}\n");
  if (line != lastLine)
    append(line);
}

void MetricsLog::append(std::string_view line) {
  for (std::string_view rest = line; !rest.empty();) {
    ssize_t count = ::write(file.get(), rest.data(), rest.size());
    if (count < 0)
      throw RunError(text("cannot write ", path.string(), ": ", systemError()));
    rest.remove_prefix(count);
  }
  if (trackers)
    trackers->add(line);
}

void keepEarlierLog(const std::filesystem::path &out) {
  if (std::error_code missing;
      std::filesystem::file_size(out / "metrics.jsonl", missing) == 0 || missing)
    return;
  int64_t number = 1;
  while (std::filesystem::exists(out / text("metrics.", number, ".jsonl")))
    ++number;
  std::filesystem::copy_file(out / "metrics.jsonl", out / text("metrics.", number, ".jsonl"));
}

} // namespace acc::runtime
