// Making a tensor and destroying it takes longer than all else that recording its op does. PyTorch
// knows nothing of a deferred or an unseen tensor but its shape, so one that has died serves a
// later op as new.
#pragma once

#include "StandIn.h"

namespace acc::native {

/// The tensor of a node. It is that result of the `View` of `base`, unless they are None. The tape
/// holds it until `collect`.
Object deferredTensor(Handle tape, Node &node, Handle base, Handle view, Py_ssize_t index);
/// The same for a node without a gradient, as acc/script/tensor/unseen.py explains.
Object unseenTensor(Node &node, Handle base, Handle view, bool isTaped);

} // namespace acc::native
