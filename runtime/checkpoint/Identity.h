// What tells one input of a run from another.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace acc::runtime {

struct Identity {
  /// Of all its bytes. Empty while they have not all been read.
  std::string checksum;
  /// For a large input: a hash of its files' inodes, sizes and times.
  std::string files;

  /// From `str`: the two, with a space between them.
  static Identity parse(const std::string &words);
  std::string str() const { return checksum + ' ' + files; }
};

/// By flag.
using Identities = std::map<std::string, Identity>;

/// Whether all that `changedInputs` needs of `current` is known.
bool canCompare(const Identities &earlier, const Identities &current);

/// A sentence for each. What only one of the two has does not count.
std::vector<std::string> changedInputs(const Identities &earlier, const Identities &current);

} // namespace acc::runtime
