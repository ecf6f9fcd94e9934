// Starting other programs.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <sys/types.h>
#include <vector>

namespace acc::runtime {

/// Resolves a name as a shell does: a path stands for itself, and a bare name is sought on PATH.
std::optional<std::filesystem::path> findExecutable(const std::filesystem::path &name);

/// Starts the file `command[0]` with `variables` added to the environment. The kernel kills the
/// process when the calling thread ends, however it ends. Throws InputError if it cannot start.
pid_t startProcess(const std::vector<std::string> &command,
                   const std::map<std::string, std::string> &variables = {});

/// Becomes the file `command[0]`. Throws InputError if it cannot.
[[noreturn]] void replaceProcess(const std::vector<std::string> &command);

/// Returns the status as `waitpid` gives it, which is 0 for success.
int waitForProcess(pid_t process);

/// "SIGKILL".
std::string signalName(int number);

/// "exited with status 3", or "was killed by SIGKILL".
std::string describeEnd(int status);

} // namespace acc::runtime
