// Watching over a script's process, to restart it, or to lend it the ranks of other machines.
//
// The script runs on machine 0, and starts `acc-launch RUNTIME --serve` whenever it needs ranks.
// The launcher that started the script stays connected to those of the other machines. When the
// inner launcher asks, it has each of them start one too, and these make a job like any other.
#pragma once

#include "Options.h"
#include "job/Rendezvous.h"

namespace acc::launch {

/// On machine 0. If there is nothing to watch for, this process becomes the command.
[[noreturn]] void superviseScript(const JobRequest &request,
                                  const std::vector<std::string> &command);

/// On the other machines. Exits with the script's status.
[[noreturn]] void attendScript(const JobRequest &request);

/// For the inner launcher: completes the request from what the outer one has left in the
/// environment, and returns how to meet the others.
runtime::Rendezvous joinScript(JobRequest &request);

} // namespace acc::launch
