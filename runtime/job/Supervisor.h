// Starting a job's ranks on all its machines, and ending them all when one fails.
#pragma once

#include "job/Rendezvous.h"
#include "job/Signals.h"

namespace acc::runtime {

/// Plays this launcher's part in a job, and returns the exit status once none of its ranks is left.
/// On SIGTERM the ranks may first save. On SIGINT it ends them, and then dies of that signal.
int supervise(const JobRequest &request, const Rendezvous &rendezvous, Signals &signals);

/// Returns the outcome's exit status, unless it calls for dying of a signal.
int conclude(const Outcome &outcome);

} // namespace acc::runtime
