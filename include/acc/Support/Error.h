// The two ways a tool fails, and the exit status of each.
#pragma once

#include <functional>
#include <stdexcept>
#include <string_view>

namespace acc {

/// Bad input or usage, found before any work. The message names the cause and says what to do.
class InputError : public std::runtime_error {
public:
  using runtime_error::runtime_error;
};

/// A script may catch it, and try a smaller batch.
class OutOfMemory : public InputError {
public:
  using InputError::InputError;
};

/// A failure while working.
class RunError : public std::runtime_error {
public:
  using runtime_error::runtime_error;
};

/// One process has waited too long for another, which is likelier to be at fault.
class TimedOut : public RunError {
public:
  using RunError::RunError;
};

inline constexpr int exitRunError = 1;
inline constexpr int exitInputError = 2;

/// Runs a tool's body, and turns an exception into `TOOL: error: ...` and an exit status.
int runTool(std::string_view tool, const std::function<int()> &body);

} // namespace acc
