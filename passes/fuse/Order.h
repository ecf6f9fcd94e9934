// Restoring a valid order after ops were joined.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// Delays each op that stands before something it needs until just after that, and moves no other.
void sortByDependence(func::FuncOp function);

} // namespace acc
