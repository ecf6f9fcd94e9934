// Writing the trained model. All ranks call these together, and each writes its own shards at their
// place in the one file.
#pragma once

#include "data/Safetensors.h"
#include "job/Job.h"
#include "state/OnnxModel.h"

namespace acc::runtime {

void saveSafetensors(const program::Program &program, Device &device, Job &job,
                     const std::filesystem::path &path, Metadata metadata);

/// Whether the tensors of such a file still match its checksum, if it has one.
bool isAsSaved(const std::filesystem::path &path);

void saveOnnx(const OnnxModel &model, const program::Program &program, Device &device, Job &job,
              const std::filesystem::path &path);

} // namespace acc::runtime
