#include "observe/Progress.h"

#include "acc/Support/Text.h"

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utility>

namespace acc::runtime {

using namespace std::chrono_literals;

/// "1:02:03".
static std::string formatTime(double time) {
  auto seconds = static_cast<int64_t>(std::min(time, 1e9));
  return text(seconds / 3600, std::setfill('0'), ':', std::setw(2), seconds / 60 % 60, ':',
              std::setw(2), seconds % 60);
}

/// `status` behind a bar. It must not wrap, or the next one could not overwrite it.
static std::string withBar(const std::string &status, double fraction) {
  winsize size{};
  int64_t columns =
      ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
  int64_t width = std::min<int64_t>(30, columns - std::ssize(status) - 4);
  if (width < 5)
    return status.substr(0, columns - 1);
  auto done = static_cast<int64_t>(fraction * static_cast<double>(width));
  return text('[', std::string(done, '#'), std::string(width - done, '.'), "] ", status);
}

Progress::Progress(const Batches &batches)
    : batches(batches), terminal(::isatty(STDERR_FILENO) != 0) {}

void Progress::endLine() {
  if (std::exchange(barShown, false))
    std::cerr << '\n';
}

void Progress::add(const StepResult &result) {
  unshownTime += result.time;
  ++unshownSteps;
  unshownRows += batches.size(result.step);
  int64_t steps = batches.steps();
  bool due =
      terminal ? unshownTime >= 100ms : unshownTime >= 5s || result.step % (steps / 20 + 1) == 0;
  if (!due && anyShown && result.step != steps)
    return;

  double stepSeconds = unshownTime.count() / static_cast<double>(unshownSteps);
  double rate = static_cast<double>(unshownRows) / unshownTime.count();
  std::string status =
      text("step ", result.step, '/', steps, std::fixed, std::setprecision(4), "  loss ",
           result.loss, std::setprecision(1), "  ", stepSeconds * 1e3, " ms/step  ",
           std::setprecision(rate < 100 ? 1 : 0), rate, " samples/s  ",
           formatTime(stepSeconds * static_cast<double>(steps - result.step)), " left");
  if (int64_t skips = result.skippedBefore + (result.skipped ? 1 : 0); skips > 0)
    status += text("  ", skips, " skipped");
  double fraction = static_cast<double>(result.step) / static_cast<double>(steps);
  std::cerr << (terminal ? text('\r', withBar(status, fraction), "\033[K") : status + '\n');
  barShown = terminal;
  unshownTime = {};
  unshownSteps = unshownRows = 0;
  anyShown = true;
}

} // namespace acc::runtime
