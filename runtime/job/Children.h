// The processes that a launcher has started on its own machine.
#pragma once

#include "job/Process.h"

namespace acc::runtime {

class Children {
public:
  /// That a process has ended, stopped or gone on, with the status as `waitpid` gives it.
  struct Change {
    int64_t number = 0;
    int status = 0;
  };

  Children() = default;
  Children(const Children &) = delete;
  Children &operator=(const Children &) = delete;
  ~Children() { end(); }

  /// Throws InputError if it cannot start.
  void start(int64_t number, const std::vector<std::string> &command,
             const std::map<std::string, std::string> &variables);
  bool empty() const { return living.empty(); }
  std::vector<Change> changes();

  /// Also wakes those that are stopped, so that they can act on it.
  void signal(int number) const;
  /// Ends them all within a few seconds. SIGINT lets a rank remove the file that it is writing.
  void end();

private:
  std::map<int64_t, pid_t> living;
};

} // namespace acc::runtime
