// Finding and taking the shortcuts that acc/script/graph/shortcuts.py learns.
#pragma once

#include "Objects.h"

namespace acc::native {

/// The call's result, or null if no shortcut is known for it. `kwargs` may be None.
Object byKnownShortcut(Handle function, Handle args, Handle kwargs);

} // namespace acc::native
