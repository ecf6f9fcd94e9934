// The release.
#pragma once

#include <string_view>

namespace acc {

/// "0.1.0".
std::string_view version();

} // namespace acc
