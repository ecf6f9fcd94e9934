// Device memory, whose addresses the host cannot read through, and pinned host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace acc::emulator {

bool isOnDevice(const void *address);
bool isPinned(const void *address, size_t bytes);

/// An allocation, with the address by which the GPU knows it.
struct Allocation {
  uintptr_t address = 0;
  std::span<std::byte> bytes;

  /// Null if the range reaches outside.
  std::byte *find(uintptr_t start, size_t count) const {
    size_t offset = start - address;
    return offset <= bytes.size() && count <= bytes.size() - offset ? bytes.data() + offset
                                                                    : nullptr;
  }
};

/// The last allocation that starts at or before the address, which need not reach it.
Allocation allocationAt(uintptr_t address);

/// The bytes behind a device address. They must lie in one allocation.
std::byte *resolve(const void *address, size_t bytes, size_t alignment = 1);

/// A library has used this device memory as its workspace.
void scramble(const void *address, size_t bytes);

} // namespace acc::emulator
