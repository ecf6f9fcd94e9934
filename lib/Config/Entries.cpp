#include "Entries.h"

#include "Reading.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace acc::config {

static std::string lowerCase(std::string word) {
  for (char &letter : word)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return word;
}

static std::optional<double> asNumber(std::string word) {
  std::erase(word, '_');
  const char *end = word.data() + word.size();
  double number = 0;
  auto [stop, error] = std::from_chars(word.data() + word.starts_with('+'), end, number);
  if (error != std::errc() || stop != end || !std::isfinite(number))
    return std::nullopt;
  return number;
}

std::string Entry::origin() const { return isFlag() ? written : text(file, ": ", written); }

void Entry::refuse(const std::string &why) const { throw InputError(text(origin(), ": ", why)); }

std::string Entry::word() const { return lowerCase(value); }

bool Entry::isOn() const {
  return std::set<std::string>{"true", "yes", "on", "y", "t"}.contains(word()) ||
         asNumber(value) == 1;
}

bool Entry::isOff() const {
  return std::set<std::string>{"false", "no", "off", "n", "f", "none"}.contains(word()) ||
         asNumber(value) == 0;
}

bool Entry::boolean() const {
  if (!isOn() && !isOff())
    refuse(text("expected true or false, not '", value, "'"));
  return isOn();
}

double Entry::number() const {
  std::optional<double> number = asNumber(value);
  if (!number || *number < 0)
    refuse(text("expected a number of at least 0, not '", value, "'"));
  return *number;
}

int64_t Entry::integer(int64_t least, int64_t most) const {
  std::optional<double> number = asNumber(value);
  if (!number || *number != std::floor(*number) || *number < least || *number > most)
    refuse(text("expected a whole number from ", least, " to ", most, ", not '", value, "'"));
  return static_cast<int64_t>(*number);
}

std::string Entry::choice(const std::vector<std::string> &choices) const {
  std::vector<std::string> lowered(choices.size());
  std::ranges::transform(choices, lowered.begin(), lowerCase);
  if (auto found = std::ranges::find(lowered, word()); found != lowered.end())
    return choices[found - lowered.begin()];
  refuse(text("expected one of ", join(choices, ", "), ", not '", value, "'",
              suggestion(value, choices)));
}

std::string originsOf(std::span<Entry *const> entries) {
  std::vector<std::string> origins;
  const Entry *last = nullptr;
  for (const Entry *entry : entries)
    if (entry) {
      origins.push_back(last && last->file == entry->file ? entry->written : entry->origin());
      last = entry;
    }
  return join(origins, ", ");
}

static bool agree(const Entry &one, const Entry &other) {
  return one.word() == other.word() || (one.isOn() && other.isOn()) ||
         (one.isOff() && other.isOff()) ||
         (asNumber(one.value) && asNumber(one.value) == asNumber(other.value));
}

Entry *Entries::take(const std::string &name) {
  std::vector<Entry *> rivals;
  for (Entry &entry : entries)
    if (entry.name == name && entry.dismissal.empty()) {
      entry.isUsed = true;
      if (!entry.isAuto())
        rivals.push_back(&entry);
    }
  if (rivals.empty())
    return nullptr;
  auto flag = std::ranges::find_if(rivals, &Entry::isFlag);
  Entry *winner = flag == rivals.end() ? rivals.front() : *flag;
  for (Entry *rival : rivals) {
    if (agree(*rival, *winner))
      continue;
    if (winner->isFlag() == rival->isFlag())
      winner->refuse(
          text("it is ", winner->value, ", but ", rival->origin(), " is ", rival->value));
    rival->dismissal = winner->written + " overrides it";
  }
  return winner;
}

Entry *Entries::takeIfOn(const std::string &name) {
  Entry *entry = take(name);
  return entry && entry->boolean() ? entry : nullptr;
}

bool Entries::has(const std::function<bool(const Entry &)> &test) const {
  return std::ranges::any_of(
      entries, [&](const Entry &entry) { return entry.dismissal.empty() && test(entry); });
}

void Entries::keepOnly(const std::set<std::string> &names) {
  std::erase_if(entries, [&](const Entry &entry) { return !names.contains(entry.name); });
}

void Entries::dismiss(const std::function<bool(const Entry &)> &test, const std::string &reason) {
  for (Entry &entry : entries)
    if (entry.dismissal.empty() && test(entry))
      entry.dismissal = reason;
}

std::vector<std::string> Entries::takeUnknown() {
  std::vector<std::string> faults;
  for (const Entry &entry : entries)
    if (!entry.key)
      faults.push_back(text(entry.file, ": unknown key '", entry.written, "'", hintFor(entry)));
  std::erase_if(entries, [](const Entry &entry) { return !entry.key; });
  return faults;
}

void Entries::check() {
  std::vector<std::string> faults = takeUnknown();
  for (const Entry &entry : entries)
    if (entry.key->fate == Fate::Refused && !entry.isOff())
      faults.push_back(text(entry.origin(), ": ", entry.key->reason));
  if (!faults.empty())
    throw InputError(join(faults, "\n  "));
}

std::vector<Settings::Unneeded> Entries::unneeded() const {
  std::vector<Settings::Unneeded> result;
  std::set<std::string> listed;
  for (const Entry &entry : entries)
    if ((!entry.isUsed || !entry.dismissal.empty()) && listed.insert(entry.origin()).second)
      result.push_back({entry.file, entry.written,
                        !entry.dismissal.empty()           ? entry.dismissal
                        : entry.key->fate == Fate::Refused ? "it is off"
                                                           : entry.key->reason});
  return result;
}

} // namespace acc::config
