// Every key of Accelerate's and DeepSpeed's that acc knows, and what becomes of it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace acc::config {

enum class Fate : uint8_t {
  /// A translation looks at it.
  Read,
  Unneeded,
  /// Unless its value turns it off.
  Refused
};

struct Key {
  /// Accelerate's keys go by the names of their flags, and DeepSpeed's by their paths, with dots.
  /// A name that ends in ".*" stands for all below it.
  std::string name;
  /// Of Accelerate's file, as in "fsdp_config". Empty at the top level.
  std::string section;
  Fate fate = Fate::Read;
  /// Why it is refused, or not needed if nothing reads it.
  std::string reason;
};

std::span<const Key> accelerateKeys();
std::span<const Key> deepSpeedKeys();

/// Null if there is none.
const Key *findKey(std::span<const Key> keys, const std::string &name);

/// A section's name, and what its keys start with.
struct Section {
  std::string name, prefix;
};
std::span<const Section> accelerateSections();

/// Accelerate's name for a key of DeepSpeed's that means the same, else the key itself.
std::string commonName(const std::string &deepSpeedKey);

} // namespace acc::config
