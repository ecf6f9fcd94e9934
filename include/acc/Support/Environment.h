// Reading environment variables.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace acc {

/// A variable's value. One that is empty counts as unset.
inline std::optional<std::string> environment(const char *name) {
  const char *value = std::getenv(name);
  if (!value || !*value)
    return std::nullopt;
  return value;
}

} // namespace acc
