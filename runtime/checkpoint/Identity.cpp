#include "checkpoint/Identity.h"

#include <algorithm>

namespace acc::runtime {

Identity Identity::parse(const std::string &words) {
  size_t space = words.find(' ');
  return {words.substr(0, space), space == std::string::npos ? "" : words.substr(space + 1)};
}

static bool isUntouched(const Identity &earlier, const Identity &current) {
  return !earlier.files.empty() && earlier.files == current.files;
}

bool canCompare(const Identities &earlier, const Identities &current) {
  return std::ranges::all_of(current, [&](const auto &entry) {
    auto old = earlier.find(entry.first);
    return old == earlier.end() || old->second.checksum.empty() || !entry.second.checksum.empty() ||
           isUntouched(old->second, entry.second);
  });
}

std::vector<std::string> changedInputs(const Identities &earlier, const Identities &current) {
  std::vector<std::string> changes;
  for (const auto &[flag, now] : current) {
    auto old = earlier.find(flag);
    if (old == earlier.end() || isUntouched(old->second, now))
      continue;
    if (old->second.checksum.empty())
      changes.push_back(
          flag + " is another file or has been touched, and that run had not read all of it");
    else if (old->second.checksum != now.checksum)
      changes.push_back(flag + " is not what it was");
  }
  return changes;
}

} // namespace acc::runtime
