// Where the user has set no $ACC_JOB_TOKEN, the leader makes one, and leaves it for the followers
// in the folders that they may share with it.
#pragma once

#include "job/JobRequest.h"

#include <filesystem>

namespace acc::runtime {

using SecretFiles = std::vector<std::filesystem::path>;

/// In the request's `out`, the current folder, the one that the job was submitted from, and the
/// cache.
SecretFiles secretFilesOf(const JobRequest &request);

/// Writes a file for its owner's eyes only. Throws.
void writePrivately(const std::filesystem::path &path, const std::string &contents);

/// Throws InputError if there are files, and none can be written.
void leaveSecret(const SecretFiles &files, const std::string &token);
void withdrawSecret(const SecretFiles &files);
/// Some may be left over from a job that was killed.
std::vector<std::string> findSecrets(const SecretFiles &files);

} // namespace acc::runtime
