#include "job/Signals.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <csignal>
#include <sys/signalfd.h>
#include <thread>

namespace acc::runtime {

static sigset_t setOf(std::initializer_list<int> numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : numbers)
    sigaddset(&signals, number);
  return signals;
}

Signals::Signals() {
  sigset_t held = setOf({SIGINT, SIGTERM, SIGCHLD});
  ::sigprocmask(SIG_BLOCK, &held, nullptr);
  // If they came to us ignored, exit statuses would be discarded, and ranks would be hard to end.
  for (int number : {SIGINT, SIGTERM, SIGCHLD})
    if (struct sigaction old{};
        ::sigaction(number, nullptr, &old) == 0 && old.sa_handler == SIG_IGN)
      std::signal(number, SIG_DFL);
  queue = Descriptor(::signalfd(-1, &held, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!queue)
    throw RunError(text("cannot watch for signals: ", systemError()));
}

void Signals::ignoreTermination() {
  std::signal(SIGTERM, SIG_IGN);
  ignoresTermination = true; // A signal that is held back is queued all the same.
}

std::vector<Signals::Signal> Signals::take() {
  std::vector<Signal> arrived;
  for (signalfd_siginfo info{}; ::read(queue.get(), &info, sizeof info) > 0;)
    if (info.ssi_signo == SIGINT || (info.ssi_signo == SIGTERM && !ignoresTermination))
      arrived.push_back({static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL});
  if (parent != 0 && ::getppid() != parent) {
    parent = 0;
    arrived.push_back({SIGINT});
  }
  return arrived;
}

void divertSignalsToIdleThread() {
  std::thread([] {
    for (;;)
      ::pause();
  }).detach();
  sigset_t held = setOf({SIGINT, SIGTERM});
  ::pthread_sigmask(SIG_BLOCK, &held, nullptr);
}

void dieOf(int signal) {
  sigset_t held = setOf({signal});
  std::signal(signal, SIG_DFL);
  ::sigprocmask(SIG_UNBLOCK, &held, nullptr);
  std::raise(signal);
}

} // namespace acc::runtime
