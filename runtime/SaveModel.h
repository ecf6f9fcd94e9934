// Writing model.safetensors.
#pragma once

#include "Device.h"
#include "job/Job.h"

#include <filesystem>

namespace acc::runtime {

/// All ranks call this together, and each writes its own shards at their place in the one file.
/// The file gets its name only once it is whole.
void saveModel(const program::Program &program, Device &device, Job &job,
               const std::filesystem::path &path);

} // namespace acc::runtime
