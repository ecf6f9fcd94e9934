#include "job/Process.h"

#include "acc/Support/Descriptor.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <array>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

namespace fs = std::filesystem;

namespace acc::runtime {

static bool isExecutable(const fs::path &path) {
  std::error_code missing;
  return fs::is_regular_file(path, missing) && ::access(path.c_str(), X_OK) == 0;
}

std::optional<fs::path> findExecutable(const fs::path &name) {
  if (name.has_parent_path())
    return isExecutable(name) ? std::optional(name) : std::nullopt;
  std::istringstream folders(environment("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');)
    if (fs::path candidate = fs::path(folder.empty() ? "." : folder) / name;
        isExecutable(candidate))
      return candidate;
  return std::nullopt;
}

static std::vector<char *> nullTerminated(const std::vector<std::string> &words) {
  std::vector<char *> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i)
    pointers[i] = const_cast<char *>(words[i].c_str());
  return pointers;
}

static std::vector<std::string> environmentWith(const std::map<std::string, std::string> &added) {
  std::vector<std::string> entries;
  for (char **entry = environ; *entry; ++entry)
    if (!added.contains(std::string(*entry, std::strcspn(*entry, "="))))
      entries.emplace_back(*entry);
  for (const auto &[name, value] : added)
    entries.push_back(text(name, '=', value));
  return entries;
}

pid_t startProcess(const std::vector<std::string> &command,
                   const std::map<std::string, std::string> &variables) {
  std::vector<std::string> entries = environmentWith(variables);
  std::vector<char *> arguments = nullTerminated(command);
  std::vector<char *> entryPointers = nullTerminated(entries);

  // The pipe closes when exec succeeds, and carries the reason when it fails.
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0)
    throw RunError(text("cannot start ", command[0], ": ", systemError()));
  Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);

  pid_t parent = ::getpid();
  pid_t child = ::fork();
  if (child < 0)
    throw RunError(text("cannot start ", command[0], ": ", systemError()));
  if (child == 0) {
    sigset_t none;
    sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    // The parent may have died before the request took effect.
    if (::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent)
      ::execve(arguments[0], arguments.data(), entryPointers.data());
    int reason = errno;
    std::ignore = ::write(writer.get(), &reason, sizeof reason);
    ::_exit(exitRunError);
  }

  writer = Descriptor();
  if (int reason = 0; ::read(reader.get(), &reason, sizeof reason) > 0) {
    waitForProcess(child);
    throw InputError(
        text("cannot run ", command[0], ": ", std::generic_category().message(reason)));
  }
  return child;
}

void replaceProcess(const std::vector<std::string> &command) {
  ::execv(command[0].c_str(), nullTerminated(command).data());
  throw InputError(text("cannot run ", command[0], ": ", systemError()));
}

int waitForProcess(pid_t process) {
  int status = 0;
  while (::waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::string signalName(int number) {
  // In the order of Linux's numbers. glibc lists them only from 2.32 on.
  std::istringstream names(
      "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
      "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH POLL PWR SYS");
  int place = 0;
  for (std::string name; names >> name;)
    if (++place == number)
      return "SIG" + name;
  return text("signal ", number);
}

std::string describeEnd(int status) {
  if (WIFSIGNALED(status))
    return text("was killed by ", signalName(WTERMSIG(status)));
  return text("exited with status ", WEXITSTATUS(status));
}

} // namespace acc::runtime
