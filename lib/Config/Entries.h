// What the files and flags say, key by key, and whether each was used.
#pragma once

#include "Keys.h"

#include "acc/Config/Settings.h"

#include <deque>
#include <set>

namespace acc::config {

/// The section of the entries from DeepSpeed's own file.
inline constexpr const char *deepSpeedSection = "DeepSpeed";

struct Entry {
  /// The name that translations ask for.
  std::string name;
  /// A list has commas between its items. Quotes are gone, so `no` and `'no'` are one word.
  std::string value;
  /// The file is empty for a flag. `written` is the key's path there, or the flag.
  std::string file, written;
  /// Of Accelerate's file, or where the flag's key would stand.
  std::string section;
  /// Null if acc does not know it.
  const Key *key = nullptr;

  bool isUsed = false;
  /// Why it is not needed after all.
  std::string dismissal;

  bool isFromDeepSpeed() const { return section == deepSpeedSection; }
  bool isFlag() const { return file.empty(); }
  /// "fsdp.yaml: fsdp_config.fsdp_version", or "--fsdp_version".
  std::string origin() const;
  [[noreturn]] void refuse(const std::string &why) const;

  // Each of these throws InputError if the value is of another kind.
  bool boolean() const;
  double number() const;
  /// Also from "5e8".
  int64_t integer(int64_t least, int64_t most = 1 << 30) const;
  /// One of the choices, whatever its case.
  std::string choice(const std::vector<std::string> &choices) const;

  /// The value in lower case.
  std::string word() const;
  bool isAuto() const { return word() == "auto"; }
  bool isOn() const;
  bool isOff() const;
};

/// The origins of several entries, some of which may be null.
std::string originsOf(std::span<Entry *const> entries);

class Entries {
public:
  void add(Entry entry) { entries.push_back(std::move(entry)); }

  /// The entry that decides a key, which now counts as used: a flag before a file. Null if there is
  /// none, or only "auto". Throws InputError if files disagree.
  Entry *take(const std::string &name);
  /// The same, if it is true.
  Entry *takeIfOn(const std::string &name);
  bool has(const std::function<bool(const Entry &)> &test) const;

  void keepOnly(const std::set<std::string> &names);
  /// Puts entries out of the reach of `take`.
  void dismiss(const std::function<bool(const Entry &)> &test, const std::string &reason);

  /// Removes the keys that acc does not know, and describes each.
  std::vector<std::string> takeUnknown();
  /// Throws InputError for all the keys that acc does not know or refuses.
  void check();
  /// Every entry that has no effect.
  std::vector<Settings::Unneeded> unneeded() const;

private:
  std::deque<Entry> entries;
};

} // namespace acc::config
