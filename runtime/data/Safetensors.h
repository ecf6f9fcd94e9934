// Writing .safetensors. Reading is `readSafetensors`, in Array.h.
#pragma once

#include "acc/Program/Program.h"

#include <filesystem>
#include <span>

namespace acc::runtime {

/// What model.safetensors holds of the state: a tensor for each name. The widest types go first,
/// which leaves every tensor aligned.
std::vector<program::State> modelTensors(std::span<const program::State> state);

using Metadata = std::map<std::string, std::string>;

/// What precedes the bytes of these whole tensors, which follow in this order with no gaps.
std::string safetensorsHeader(std::span<const program::State> tensors,
                              const Metadata &metadata = {}, size_t alignment = 8);

/// Empty if the file cannot be read.
Metadata readMetadata(const std::filesystem::path &path);

} // namespace acc::runtime
