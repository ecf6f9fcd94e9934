#include "acc/Support/Flags.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <map>

namespace acc {

std::string withDashes(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

FlagParser::FlagParser(std::string usage, std::string summary)
    : usage(std::move(usage)), summary(std::move(summary)) {}

Flag choice(const std::string &name, const std::string &value, const std::string &help,
            const std::vector<std::string> &choices, std::string &option) {
  std::string listed = join(choices, " ");
  return {{name},
          value,
          help + ": " + listed + (option.empty() ? "" : " (default " + option + ")"),
          [choices, &option](const std::string &word) { option = parseChoice(word, choices); }};
}

Flag toggle(const std::string &name, const std::string &help, bool &option) {
  return {{name}, "", help, [&option](const std::string &) { option = true; }};
}

void FlagParser::group(std::string title) { groups.push_back({std::move(title), {}}); }

void FlagParser::add(Flag flag) {
  if (groups.empty())
    group("Flags");
  groups.back().flags.push_back(std::move(flag));
}

std::vector<Flag> FlagParser::flags() const {
  std::vector<Flag> all;
  for (const Group &group : groups)
    all.insert(all.end(), group.flags.begin(), group.flags.end());
  return all;
}

const Flag *FlagParser::find(const std::string &name) const {
  for (const Group &group : groups)
    for (const Flag &flag : group.flags)
      for (const std::string &own : flag.names)
        if (withDashes(own) == withDashes(name))
          return &flag;
  return nullptr;
}

bool FlagParser::knows(const std::string &name) const { return find(name) != nullptr; }

[[noreturn]] static void printAndExit(const std::string &page) {
  std::cout << page << std::flush;
  std::exit(0);
}

std::vector<std::string> FlagParser::parse(std::span<const std::string> words,
                                           bool stopAtPositional) const {
  std::vector<std::string> names{"--help", "--version"};
  for (const Group &group : groups)
    for (const Flag &flag : group.flags)
      std::ranges::transform(flag.names, std::back_inserter(names), withDashes);

  std::vector<std::string> others;
  auto next = words.begin();
  while (next != words.end()) {
    bool positional = next->size() < 2 || next->front() != '-';
    if (positional && stopAtPositional)
      break;
    const std::string &word = *next++;
    if (word == "--")
      break;
    if (positional) {
      others.push_back(word);
      continue;
    }
    if (word == "--help" || word == "-h")
      printAndExit(help());
    if (word == "--help=markdown")
      printAndExit(markdown());
    if (word == "--version")
      printAndExit(text("acc ", version(), '\n'));

    size_t equals = word.find('=');
    std::string name = word.substr(0, equals);
    const Flag *found = find(name);
    if (!found) {
      std::string hint = suggestion(withDashes(name), names);
      throw InputError(text("unknown flag '", name, "'", hint.empty() ? "; see --help" : hint));
    }
    const Flag &flag = *found;
    std::string value;
    if (flag.value.empty()) {
      if (equals != std::string::npos)
        throw InputError(text(name, " takes no value"));
    } else if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (next != words.end() && !next->starts_with("--")) {
      value = *next++;
    } else {
      throw InputError(text(name, " needs a value: ", name, ' ', flag.value));
    }
    try {
      flag.set(value);
    } catch (const InputError &error) {
      throw InputError(text(name, ": ", error.what()));
    }
    if (observer)
      observer(flag, name, value);
  }
  others.insert(others.end(), next, words.end());
  return others;
}

std::vector<FlagParser::Group> FlagParser::listed() const {
  std::vector<Group> shown = groups;
  for (Group &group : shown)
    std::erase_if(group.flags, [](const Flag &flag) { return flag.help.empty(); });
  std::erase_if(shown, [](const Group &group) { return group.flags.empty(); });
  return shown;
}

static std::string synopsis(const Flag &flag) {
  return text(join(flag.names, ", "), flag.value.empty() ? "" : " ", flag.value);
}

/// A flag's names, then its description wrapped in a column of its own.
static std::string describe(const Flag &flag) {
  constexpr size_t column = 30;
  constexpr size_t width = 100;
  std::string lines;
  std::string line = "  " + synopsis(flag);
  auto breakLine = [&] {
    lines += line + '\n';
    line.clear();
  };
  if (line.size() >= column)
    breakLine();
  std::istringstream words(flag.help);
  for (std::string word; words >> word;) {
    if (line.size() > column && line.size() + 1 + word.size() > width)
      breakLine();
    line.resize(std::max(line.size(), column), ' ');
    line += ' ' + word;
  }
  breakLine();
  return lines;
}

std::string FlagParser::help() const {
  std::string page = text("usage: ", usage, "\n\n", summary, '\n');
  for (const Group &group : listed()) {
    page += text('\n', group.title, ":\n");
    for (const Flag &flag : group.flags)
      page += describe(flag);
  }
  return page + "\n--help prints this page, and --version the release.\n";
}

/// Flags go in code type, and a bar would end the cell.
static std::string tableCell(const std::string &prose) {
  std::string cell;
  bool inCode = false;
  bool inFlag = false;
  for (size_t i = 0; i <= prose.size(); ++i) {
    char letter = prose[i];
    bool starts = !inCode && !inFlag && prose.compare(i, 2, "--") == 0;
    bool ends = inFlag && letter != '-' && letter != '_' &&
                !std::isalnum(static_cast<unsigned char>(letter));
    if (starts || ends) {
      inFlag = starts;
      cell += '`';
    }
    inCode ^= letter == '`';
    if (letter)
      cell += letter == '|' ? "\\|" : std::string(1, letter);
  }
  return cell;
}

std::string FlagParser::markdown() const {
  std::string page = text("```text\n", usage, "\n```\n");
  for (const Group &group : listed()) {
    page += text("\n| ", tableCell(group.title), " | |\n|---|---|\n");
    for (const Flag &flag : group.flags)
      page += text("| ", tableCell(text('`', synopsis(flag), '`')), " | ", tableCell(flag.help),
                   " |\n");
  }
  return page;
}

template <typename Number>
static Number parseInRange(std::string_view word, std::string_view kind, Number least,
                           Number most) {
  Number value{};
  const char *end = std::to_address(word.end());
  auto [stop, error] = std::from_chars(std::to_address(word.begin()), end, value);
  if (error == std::errc() && stop == end && value >= least && value <= most)
    return value;
  std::string range = most >= std::numeric_limits<Number>::max()
                          ? text("of at least ", least)
                          : text("from ", least, " to ", most);
  throw InputError(text("expected ", kind, ' ', range, ", not '", word, "'"));
}

int64_t parseInteger(std::string_view word, int64_t least, int64_t most) {
  return parseInRange(word, "a whole number", least, most);
}

double parseNumber(std::string_view word, double least, double most) {
  return parseInRange(word, "a number", least, most);
}

int64_t parseBytes(std::string_view word) {
  static const std::map<std::string, double> units{
      {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
      {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double amount = 0;
  const char *end = std::to_address(word.end());
  auto [stop, error] = std::from_chars(std::to_address(word.begin()), end, amount);
  std::string unit;
  for (; stop != end; ++stop)
    if (*stop != ' ')
      unit += static_cast<char>(std::tolower(static_cast<unsigned char>(*stop)));
  if (auto found = units.find(unit); error == std::errc() && found != units.end())
    if (double bytes = amount * found->second; bytes >= 0 && bytes < 0x1p63)
      return std::llround(bytes);
  throw InputError(text("expected a size such as 16GiB or 500MB, not '", word, "'"));
}

std::string parseChoice(std::string_view word, const std::vector<std::string> &choices) {
  if (std::ranges::find(choices, word) == choices.end())
    throw InputError(text("expected one of ", join(choices, ", "), ", not '", word, "'",
                          suggestion(word, choices)));
  return std::string(word);
}

} // namespace acc
