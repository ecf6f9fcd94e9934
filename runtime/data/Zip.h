// The signatures and codes of the zip format, for reading and writing .npz.
#pragma once

#include <cstdint>
#include <string_view>

namespace acc::runtime::zip {

inline constexpr std::string_view localHeader = "PK\3\4";
inline constexpr std::string_view directoryEntry = "PK\1\2";
inline constexpr std::string_view directoryEnd = "PK\5\6";
inline constexpr std::string_view directoryEnd64 = "PK\6\6";
inline constexpr std::string_view locator64 = "PK\6\7";

/// The extra field that holds sizes and offsets of 64 bits.
inline constexpr uint16_t zip64Tag = 1;

/// Methods of compression.
inline constexpr uint16_t stored = 0;
inline constexpr uint16_t deflated = 8;

} // namespace acc::runtime::zip
