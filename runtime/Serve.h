// A rank that takes its commands from a running script. python/acc/script/ranks.py gives them.
#pragma once

#include "job/Job.h"

namespace acc::runtime {

/// `words` are the numbers of the inherited sockets, one for each rank on the script's machine.
/// The process ends as soon as the script closes its end.
void serve(Job &job, std::span<const std::string> words);

} // namespace acc::runtime
