#include "acc/Support/Cache.h"

#include "acc/Support/Checksum.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <fcntl.h>
#include <fstream>
#include <sys/stat.h>

namespace fs = std::filesystem;

namespace acc {

static std::optional<fs::path> findCacheFolder() {
  if (auto folder = environment("ACC_CACHE_DIR"))
    return *folder;
  if (auto folder = environment("XDG_CACHE_HOME"))
    return fs::path(*folder) / "acc";
  if (auto home = environment("HOME"))
    return fs::path(*home) / ".cache" / "acc";
  return std::nullopt;
}

fs::path cacheFolder() {
  if (std::optional<fs::path> folder = findCacheFolder())
    return *folder;
  throw InputError("there is no folder for the cache: set ACC_CACHE_DIR or HOME");
}

static int64_t limitOfPart() {
  try {
    return parseBytes(environment("ACC_CACHE_LIMIT").value_or("1GiB"));
  } catch (const InputError &error) {
    throw InputError(text("ACC_CACHE_LIMIT: ", error.what()));
  }
}

static bool isEntry(const fs::path &path) {
  constexpr size_t shortestHash = 12;
  std::string hash = path.stem();
  return hash.size() >= shortestHash &&
         hash.find_first_not_of("0123456789abcdef") == std::string::npos;
}

void trimCache(std::string_view part) {
  struct Entry {
    std::pair<int64_t, int64_t> lastUse;
    int64_t bytes;
    fs::path path;
  };
  int64_t room = limitOfPart();
  if (!findCacheFolder())
    return;
  fs::path folder = cacheFolder() / part;
  std::vector<Entry> entries;
  std::error_code ignored;
  for (const fs::path &path : fs::directory_iterator(folder, ignored))
    if (struct stat about{};
        isEntry(path) && ::lstat(path.c_str(), &about) == 0 && S_ISREG(about.st_mode))
      entries.push_back(
          {{about.st_atim.tv_sec, about.st_atim.tv_nsec}, about.st_blocks * S_BLKSIZE, path});
  std::ranges::sort(entries, std::greater(), &Entry::lastUse);
  for (const Entry &entry : entries) {
    room -= entry.bytes;
    if (room < 0)
      fs::remove(entry.path, ignored);
  }
}

void markUsed(const fs::path &entry) {
  // Most mounts do not keep this time up to date by themselves.
  std::array<timespec, 2> readAndWritten{{{0, UTIME_NOW}, {0, UTIME_OMIT}}};
  ::utimensat(AT_FDCWD, entry.c_str(), readAndWritten.data(), 0);
}

static std::string headerOf(std::string_view key, std::string_view bytes) {
  static const std::string executable = [] {
    std::error_code unknown;
    return text(fs::file_size("/proc/self/exe", unknown), ' ',
                fs::last_write_time("/proc/self/exe", unknown).time_since_epoch().count());
  }();
  return text(executable, ' ', key, ' ', extendChecksum(0, bytes));
}

std::optional<std::string> readCached(const fs::path &entry, std::string_view key) {
  if (!findCacheFolder())
    return std::nullopt;
  std::ifstream file(cacheFolder() / entry, std::ios::binary);
  std::string header;
  if (!std::getline(file, header))
    return std::nullopt;
  markUsed(cacheFolder() / entry);
  std::string bytes = text(file.rdbuf());
  return header == headerOf(key, bytes) ? std::optional(std::move(bytes)) : std::nullopt;
}

bool writeCached(const fs::path &entry, std::string_view key, std::string_view bytes) {
  if (!findCacheFolder())
    return false;
  std::error_code ignored;
  fs::create_directories(cacheFolder() / entry.parent_path(), ignored);
  // Readers check the header, so a file that is half written does no harm.
  return (std::ofstream(cacheFolder() / entry, std::ios::binary) << headerOf(key, bytes) << '\n'
                                                                 << bytes)
      .flush()
      .good();
}

} // namespace acc
