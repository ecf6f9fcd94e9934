// Which files acc-compile may write.
#pragma once

#include "Options.h"

#include "acc/Import/Source.h"

namespace acc {

/// Names the executable, unless -o has. Throws InputError if an output would replace an input,
/// another output, or a file that the user has not named.
void chooseOutputs(Options &options, const Source &source);

} // namespace acc
