// Making stand-ins, and looking into them.
#pragma once

#include "Cell.h"

namespace acc::native {

inline Handle standInType() { return imported<"acc.script.tensor.standin:StandIn">(); }
inline bool isStandIn(Handle value) { return value.isInstance(standInType()); }
/// The tensor keeps it alive until the script's code runs.
inline Cell &cellOf(Handle standIn) { return Cell::of(standIn.attr("cell"_s)); }

auto withoutOverrides(auto work) {
  Object context = imported<"torch._C:DisableTorchFunction">()();
  return between(context.attr("__enter__"_s), context.attr("__exit__"_s), tuple(), work);
}

/// As acc/script/tensor/unseen.py explains.
void reveal();
/// As PyTorch sees it, which must be without overrides.
bool showsGradient(Handle tensor);

/// Its present node, be it a stand-in or an ordinary tensor.
Object nodeOf(Handle tensor);

Object wrapCell(Cell &cell);
Object wrap(Node &node, Handle role);
/// For a deferred tensor.
Object wrapWithTripwire(Cell &cell);

} // namespace acc::native
