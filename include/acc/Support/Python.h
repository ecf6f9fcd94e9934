// Finding acc's Python package, and an interpreter to run it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace acc {

/// $ACC_PYTHON, else the project's .venv, else "python3".
std::string preferredPython();

/// Whether PyTorch is installed in the Python environment with this prefix.
bool hasTorch(const std::filesystem::path &prefix);

/// The command that runs one of the package's modules, to which arguments can be appended. Throws
/// InputError if the package is missing.
std::vector<std::string> pythonCommand(const std::string &python, const std::string &module);

} // namespace acc
