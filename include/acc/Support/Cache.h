// What acc keeps between runs to save time. Any of it may be deleted at any moment.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace acc {

/// $ACC_CACHE_DIR, else $XDG_CACHE_HOME/acc, else ~/.cache/acc. It may not exist yet. Throws
/// InputError.
std::filesystem::path cacheFolder();

/// Removes the entries that were used longest ago from a folder of the cache, until they take no
/// more than $ACC_CACHE_LIMIT. An entry's name starts with a hash; other files are not acc's.
void trimCache(std::string_view part);

void markUsed(const std::filesystem::path &entry);

/// What this very executable has stored under the key, unless it is damaged. `entry` is a path
/// within the cache.
std::optional<std::string> readCached(const std::filesystem::path &entry, std::string_view key);
/// Returns whether it could.
bool writeCached(const std::filesystem::path &entry, std::string_view key, std::string_view bytes);

} // namespace acc
