// A tracker's own Python client, in a process that can neither stall nor crash the rank.
#include "observe/Tracker.h"

#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"
#include "acc/Support/Python.h"
#include "acc/Support/Text.h"
#include "job/Process.h"

#include <array>
#include <chrono>
#include <csignal>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <thread>

namespace acc::runtime {
namespace {

using namespace std::chrono_literals;

/// client.py, so that an executable needs none of acc's files.
constexpr const char *clientSource =
#include "client.py.inc"
    ;

/// How long the end of a run waits for the client's last upload.
constexpr auto patience = 120s;
constexpr size_t longestBacklog = 64 << 20;

class Client : public Tracker {
public:
  Client(const std::string &service, const RunDescription &run) {
    std::string name = pythonWith(service == "comet" ? "comet_ml" : service, run.compiler);
    std::optional<std::filesystem::path> python = findExecutable(name);
    if (!python)
      throw RunError(text(name, " cannot be run; set ACC_PYTHON to a Python that has the client"));
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw RunError(systemError());
    socket = Descriptor(ends[0]);
    Descriptor inherited(ends[1]);
    ::fcntl(inherited.get(), F_SETFD, 0);
    std::vector<std::string> command{*python, "-c",     clientSource, text(inherited.get()),
                                     service, run.name, run.out};
    command.insert(command.end(), run.flags.begin(), run.flags.end());
    process = startProcess(command);
  }

  ~Client() override {
    if (process) {
      ::kill(process, SIGKILL);
      waitForProcess(process);
    }
  }

  void add(std::string_view line) override {
    backlog += line;
    send();
    if (backlog.size() > longestBacklog)
      throw RunError("its client no longer reads");
  }

  void finish() override {
    for (auto deadline = std::chrono::steady_clock::now() + patience; !hasEnded();
         std::this_thread::sleep_for(20ms)) {
      if (std::chrono::steady_clock::now() > deadline)
        throw RunError(text("its client did not finish within ", patience.count(), " s"));
      send();
      if (backlog.empty())
        ::shutdown(socket.get(), SHUT_WR);
    }
  }

private:
  void send() {
    if (backlog.empty())
      return;
    ssize_t count =
        ::send(socket.get(), backlog.data(), backlog.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
      throw RunError("its client has ended");
    backlog.erase(0, std::max<ssize_t>(count, 0));
  }

  /// Throws if it ended badly.
  bool hasEnded() {
    int status = 0;
    if (::waitpid(process, &status, WNOHANG) == 0)
      return false;
    process = 0;
    if (status != 0)
      throw RunError("its client " + describeEnd(status));
    return true;
  }

  Descriptor socket;
  pid_t process = 0;
  /// What the client has not taken yet, as while it starts.
  std::string backlog;
};

} // namespace

std::unique_ptr<Tracker> startClient(const std::string &service, const RunDescription &run) {
  return std::make_unique<Client>(service, run);
}

} // namespace acc::runtime
