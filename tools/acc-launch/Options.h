// The launcher's own flags.
#pragma once

#include "acc/Support/Flags.h"
#include "job/JobRequest.h"

namespace acc::launch {

using runtime::JobRequest;

/// The request outlives the parser.
void declareJobFlags(FlagParser &parser, JobRequest &request);

/// To be called once all flags are set. Fills in what follows from them, and throws InputError if
/// they do not go together.
void settleJobFlags(JobRequest &request);

/// Throws InputError unless each machine can have as many ranks.
void requireEvenShares(const JobRequest &request);

} // namespace acc::launch
