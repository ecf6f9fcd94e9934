// What fills the arena when it is fullest.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// The temporaries that are alive at the peak, as `attr::peak` lists them.
ArrayAttr describePeak(func::FuncOp function, ArrayRef<Value> alive);

} // namespace acc
