// A YAML or JSON file as a flat list.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace acc::config {

struct Leaf {
  /// The keys from the top down, with dots between them.
  std::string path;
  /// Empty for null, {} and []. A list has commas between its items.
  std::string value;
};

/// The leaves in the file's order. Its content says which language it is in, since Accelerate also
/// writes JSON under the name of YAML. Throws InputError.
std::vector<Leaf> readDocument(const std::filesystem::path &path);
std::vector<Leaf> parseDocument(const std::string &content);

} // namespace acc::config
