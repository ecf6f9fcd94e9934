// The machines that --hardware names.
#pragma once

#include "acc/Config/ProgramOptions.h"
#include "acc/Target/Hardware.h"

namespace acc {

/// That of --hardware, or else the usual one for --arch. Throws InputError.
Hardware hardwareOf(const ProgramOptions &options);
/// The same, but a CPU's rank has one core, so that no program depends on where it is compiled.
Hardware hardwareToScheduleFor(const ProgramOptions &options);

} // namespace acc
