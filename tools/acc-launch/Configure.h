// Applying config files and Accelerate's flags to a job.
#pragma once

#include "Options.h"
#include "Script.h"
#include "acc/Config/Config.h"

namespace acc::launch {

/// Sets what the command line left open, by way of the parser that fills both requests. An
/// executable's defaults go before its own flags. Throws InputError.
void configure(const config::Config &config, const FlagParser &parser, JobRequest &job,
               ScriptRequest &script);

} // namespace acc::launch
