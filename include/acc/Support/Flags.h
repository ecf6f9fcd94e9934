// Command-line flags, each declared once: parsing, --help and the reference follow from it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace acc {

struct Flag {
  /// The first name is the one that help leads with. `-` and `_` are the same in a long name.
  std::vector<std::string> names;
  /// What help calls the value. Empty for a switch, whose `set` receives "".
  std::string value;
  /// Empty for a flag that help leaves out.
  std::string help;
  /// Throws InputError on a bad value; the parser adds the flag's name.
  std::function<void(const std::string &)> set;
};

/// A flag whose value is one of the choices. Help lists them, and what `option` holds as the
/// default.
Flag choice(const std::string &name, const std::string &value, const std::string &help,
            const std::vector<std::string> &choices, std::string &option);
Flag toggle(const std::string &name, const std::string &help, bool &option);

// For `Flag::set`.
auto store(auto &option) {
  return [&option](const std::string &word) { option = word; };
}
inline auto append(std::vector<std::string> &option) {
  return [&option](const std::string &word) { option.push_back(word); };
}

class FlagParser {
public:
  FlagParser(std::string usage, std::string summary);

  /// Starts a heading in the help.
  void group(std::string title);
  void add(Flag flag);
  bool knows(const std::string &name) const;
  std::vector<Flag> flags() const;

  /// Hears of each flag that `parse` applies, with the name that was typed and its value.
  using Observer = std::function<void(const Flag &, const std::string &, const std::string &)>;
  void observe(Observer heard) { observer = std::move(heard); }

  /// Applies the flags and returns the other words. With `stopAtPositional`, the first such word
  /// and all after it come back untouched. `--help`, `--help=markdown` and `--version` print
  /// and exit.
  std::vector<std::string> parse(std::span<const std::string> words,
                                 bool stopAtPositional = false) const;

  std::string help() const;
  std::string markdown() const;

private:
  struct Group {
    std::string title;
    std::vector<Flag> flags;
  };

  const Flag *find(const std::string &name) const;
  /// The groups as help shows them.
  std::vector<Group> listed() const;

  std::string usage;
  std::string summary;
  std::vector<Group> groups;
  Observer observer;
};

/// A flag's name as acc spells it: "--num-processes" for "--num_processes".
std::string withDashes(std::string name);

// Value parsers. Each throws InputError, saying what it expected.
int64_t parseInteger(std::string_view word, int64_t least, int64_t most = INT64_MAX);
double parseNumber(std::string_view word, double least, double most);
/// "16GiB", "500MB" or a plain count.
int64_t parseBytes(std::string_view word);
std::string parseChoice(std::string_view word, const std::vector<std::string> &choices);

} // namespace acc
