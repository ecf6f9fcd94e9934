#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace acc {

/// The CRC-32 of zlib, of the bytes that gave `checksum` and then `more`. That of no bytes is 0.
uint32_t extendChecksum(uint32_t checksum, std::string_view more);

/// Keeps little of the file resident. Throws InputError.
uint32_t checksumOfFile(const std::filesystem::path &path);

} // namespace acc
