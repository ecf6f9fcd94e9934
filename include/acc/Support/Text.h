// Wording shared by the tools' messages.
#pragma once

#include <cstdint>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

namespace acc {

/// Streams its arguments into one string.
template <typename... Parts>
std::string text(const Parts &...parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

/// "1.50 GiB".
std::string formatBytes(int64_t bytes);

/// The fewest digits that read back as the same number.
std::string formatExact(double value);

/// "[8, 32]".
std::string formatShape(std::span<const int64_t> shape);

std::string join(std::span<const std::string> parts, std::string_view separator);

/// "; did you mean 'X'?" for the nearest candidate, or nothing when none is near.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

/// The words as a command that a POSIX shell reads back unchanged.
std::string shellCommand(std::span<const std::string> words);

} // namespace acc
