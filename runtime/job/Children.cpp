#include "job/Children.h"

#include <csignal>
#include <iostream>
#include <sys/wait.h>
#include <thread>
#include <utility>

namespace acc::runtime {

using namespace std::chrono_literals;

void Children::start(int64_t number, const std::vector<std::string> &command,
                     const std::map<std::string, std::string> &variables) {
  pid_t process = startProcess(command, variables);
  living[number] = process;
}

std::vector<Children::Change> Children::changes() {
  std::vector<Change> found;
  std::erase_if(living, [&](const auto &child) {
    int status = 0;
    if (::waitpid(child.second, &status, WNOHANG | WUNTRACED | WCONTINUED) <= 0)
      return false;
    found.push_back({child.first, status});
    return WIFEXITED(status) || WIFSIGNALED(status);
  });
  return found;
}

void Children::signal(int number) const {
  for (auto [child, process] : living) {
    ::kill(process, number);
    ::kill(process, SIGCONT);
  }
}

void Children::end() {
  if (living.empty())
    return;
  signal(SIGINT);
  for (auto deadline = std::chrono::steady_clock::now() + 3s;
       !living.empty() && std::chrono::steady_clock::now() < deadline; changes())
    std::this_thread::sleep_for(2ms);
  signal(SIGKILL);
  for (auto [child, process] : std::exchange(living, {}))
    waitForProcess(process);
  if (::isatty(STDERR_FILENO))
    std::cerr << "\r\033[K"; // Rank 0 may have left a progress bar.
}

} // namespace acc::runtime
