// Finding acc's Python package, and an interpreter to run it.
#pragma once

#include "acc/Support/Files.h"

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace acc {

/// $ACC_PYTHON; else the interpreter that pip installed the tool for, or its checkout's .venv; else
/// "python3".
std::string preferredPython(const std::filesystem::path &tool = currentExecutable());

/// The same, but the active virtual or conda environment comes second if it has the package.
std::string pythonWith(const std::string &package,
                       const std::filesystem::path &tool = currentExecutable());

/// A package's folder, in the active environment or in that which pip installed the tool in.
std::optional<std::filesystem::path> findInstalled(const std::string &package);

/// The command that runs one of the package's modules, to which arguments can be appended. Throws
/// InputError if the package is missing.
std::vector<std::string> pythonCommand(const std::string &python, const std::string &module);

} // namespace acc
