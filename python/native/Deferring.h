// Recording ops on the deferred tape, which acc/script/autograd/deferred.py explains.
#pragma once

#include "StandIn.h"

namespace acc::native {

/// The results. There are none if the op needs its node on PyTorch's tape now. `target` is None,
/// or the operand that it writes.
Objects defer(Handle formula, const Objects &operands, Handle numbers, Handle target);
Objects deferView(Handle view, Handle base);

} // namespace acc::native
