// Making stand-ins, and looking into them.
#pragma once

#include "Cell.h"

namespace acc::native {

inline Handle standInType() { return imported<"acc.script.tensor.standin:StandIn">(); }
inline bool isStandIn(Handle value) { return value.isInstance(standInType()); }
/// The tensor keeps it alive until the script's code runs.
inline Cell &cellOf(Handle standIn) { return Cell::of(standIn.attr("cell"_s)); }

/// Its present node, be it a stand-in or an ordinary tensor.
Object nodeOf(Handle tensor);

Object wrapCell(Cell &cell);
Object wrap(Node &node, Handle role);
/// PyTorch takes it for a tensor without a gradient.
Object wrapDeferred(Cell &cell);

} // namespace acc::native
