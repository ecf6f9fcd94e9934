// Compiling one function of a running script, for python/acc/script.
#pragma once

#include "Options.h"

namespace acc {

/// Writes the graph `options.model` as a relocatable program to `options.output`, and prints as
/// JSON where its inputs and results lie. Without a model, it prints what the options come to on
/// this machine.
void compileScriptFunction(Options options);

} // namespace acc
