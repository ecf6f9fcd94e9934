// Stopping on SIGTERM, with all ranks after the same call.
//
// A rank cannot just stop when the signal comes: its peers may have begun a further call, which
// needs it. So a thread of each rank freezes its count of calls, and they agree on the highest.
// Until then it costs a call nothing but a lock.
#pragma once

#include "job/Job.h"

namespace acc::runtime {

/// What all ranks throw at the same point. It is no error, so nothing takes it for one.
struct Stopped {};

/// From now on SIGTERM does not kill this process. A barrier must come before the next call.
void stopOnTermination(const Job &job);

/// To be asked before each call of a function is started. Once it says no, it always does.
bool mayStartCall();

} // namespace acc::runtime
