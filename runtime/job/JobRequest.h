// What one launcher is asked to run, and its place among the job's launchers.
#pragma once

#include "device/Device.h"
#include "job/Protocol.h"

namespace acc::runtime {

/// In seconds.
inline constexpr int64_t longestTimeout = 1'000'000;

struct JobRequest {
  std::vector<std::string> command;
  /// Over all machines. 0 for as many as the program was compiled for.
  int64_t ranks = 0;
  std::chrono::seconds timeout = Placement().timeout;
  bool shareGpu = false;
  int64_t maxRestarts = 0;

  /// Each machine has a launcher. That of machine 0 leads, and the others call it.
  int64_t machines = 1;
  int64_t machine = 0;
  std::string mainHost;
  /// 0 lets the kernel choose.
  std::optional<uint16_t> mainPort;
  /// The program's --out, if it has one.
  std::string out;

  /// Whether the ranks are the bare runtime, which takes commands from a script.
  bool isServing() const { return command.size() > 1 && command[1] == serveFlag; }
};

} // namespace acc::runtime
