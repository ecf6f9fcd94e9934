// A launcher that joins the leader, and starts and ends processes on its orders.
#pragma once

#include "job/Rendezvous.h"
#include "job/Signals.h"

namespace acc::runtime {

/// The command for a process. It is given the runtime that the leader names, if any.
using CommandMaker = std::function<std::vector<std::string>(const std::string &runtime)>;

/// Returns how the job has ended, having told the user. Nothing that it started is left.
Outcome follow(const JobRequest &request, const Rendezvous &rendezvous, Signals &signals,
               const CommandMaker &commandFor);

} // namespace acc::runtime
