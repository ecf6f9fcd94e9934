// The ranks of a running script.
//
// The script talks to a controller, which is a thread of rank 0. That keeps the tensors and the
// functions by their handles, decides where each lies, and gives each rank plain commands.
#pragma once

#include "job/Job.h"

namespace acc::runtime {

/// On the script's machine, the one word is the number of the socket that leads to it. The process
/// ends as soon as the script closes its end.
void serve(Job &job, std::span<const std::string> words);

} // namespace acc::runtime
