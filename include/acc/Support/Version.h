// The release, and the build.
#pragma once

#include <string_view>

namespace acc {

/// "0.1.0".
std::string_view version();

/// A hash of the sources. Tools, programs and ranks work together only if theirs is the same.
std::string_view buildId();

} // namespace acc
