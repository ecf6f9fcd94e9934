// The floating-point formats, converted by NVIDIA's own headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace acc::emulator {

enum class Format : uint8_t { F32, F16, BF16, E4M3, E5M2 };

constexpr size_t bytesOf(Format format) {
  return format == Format::F32 ? 4 : format == Format::F16 || format == Format::BF16 ? 2 : 1;
}

float decode(Format format, uint32_t bits);
/// Rounds to the nearest. The 8-bit formats saturate.
uint32_t encode(Format format, float value);

float load(Format format, const std::byte *elements, int64_t index);
void store(Format format, std::byte *elements, int64_t index, float value);

} // namespace acc::emulator
