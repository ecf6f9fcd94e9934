// Watching over a script's process, to restart it, or to lend it the ranks of other machines.
//
// The script runs on machine 0, and starts `acc-launch RUNTIME --serve` whenever it needs ranks.
// The launcher that started the script stays connected to those of the other machines. When the
// inner launcher asks, it has each of them start one too, and these make a job like any other.
#pragma once

#include "Options.h"
#include "job/Rendezvous.h"

namespace acc::launch {

/// Only machine 0 asks for it, since only that has the script.
using CommandOfScript = std::function<std::vector<std::string>(const JobRequest &)>;

/// Exits with the script's status. If there is nothing to watch for, this process becomes the
/// script. Under srun, torchrun or mpirun, each process that they start is one launcher.
[[noreturn]] void runScriptJob(JobRequest request, const CommandOfScript &commandFor);

/// For the inner launcher: completes the request from what the outer one has left in the
/// environment, and returns how to meet the others.
runtime::Rendezvous joinScript(JobRequest &request);

} // namespace acc::launch
