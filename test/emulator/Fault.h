// How the emulator reports what CUDA's documentation forbids.
#pragma once

#include "acc/Support/Text.h"

#include <cstdio>
#include <cstdlib>

namespace acc::emulator {

/// Ends the process, since an error code could be ignored.
template <typename... Parts>
[[noreturn]] void fault(const Parts &...parts) {
  constexpr int status = 99;
  (void)std::fputs(text("emulated GPU: ", parts..., '\n').c_str(), stderr);
  std::_Exit(status);
}

template <typename... Parts>
void require(bool holds, const Parts &...otherwise) {
  if (!holds)
    fault(otherwise...);
}

} // namespace acc::emulator
