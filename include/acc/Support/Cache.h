// What acc keeps between runs to save time. Any of it may be deleted at any moment.
#pragma once

#include <filesystem>
#include <string_view>

namespace acc {

/// $ACC_CACHE_DIR, else $XDG_CACHE_HOME/acc, else ~/.cache/acc. It may not exist yet. Throws
/// InputError.
std::filesystem::path cacheFolder();

/// Removes the entries that were used longest ago from a folder of the cache, until they take no
/// more than $ACC_CACHE_LIMIT. An entry's name starts with a hash; other files are not acc's.
void trimCache(std::string_view part);

void markUsed(const std::filesystem::path &entry);

} // namespace acc
