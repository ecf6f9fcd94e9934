// What acc-config does. Each command throws InputError or RunError.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace acc::config {

/// Writes a file in Accelerate's format. Without `asks`, every question gets its default, which for
/// the precision is `precision`.
void writeConfig(const std::filesystem::path &path, bool asks, const std::string &precision);

/// Prints what a bug report needs. Without a file, it shows the default one.
void printEnvironment(const std::optional<std::filesystem::path> &file);

/// Trains a small model on the ranks that the file asks for, and compares it with one device.
void testRanks(const std::optional<std::filesystem::path> &file);

} // namespace acc::config
