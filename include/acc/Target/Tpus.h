// The TPUs of the compiling machine, which only set a default.
#pragma once

#include <cstdint>

namespace acc {

/// The devices that libtpu would show. It looks at the PCI bus, and loads nothing.
int64_t countTpus();

} // namespace acc
