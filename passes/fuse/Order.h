// What depends on what, for the passes that join ops.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// Delays each op that stands before something it needs until just after that, and moves no other.
void sortByDependence(func::FuncOp function);

/// Whether computing one of `values` needs `source`, which is made in their block.
bool anyDependsOn(ValueRange values, Value source);

} // namespace acc
