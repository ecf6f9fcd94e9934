#include "Reading.h"

#include "acc/Support/Text.h"

#include <algorithm>

namespace acc::config {
namespace {

const Section *sectionOf(const std::string &path) {
  std::span sections = accelerateSections();
  auto found = std::ranges::find(sections, path.substr(0, path.find('.')), &Section::name);
  return found == sections.end() ? nullptr : &*found;
}

Entry accelerateEntry(const Leaf &leaf) {
  Entry entry{.name = leaf.path};
  if (const Section *section = sectionOf(leaf.path); section && leaf.path != section->name) {
    entry.section = section->name;
    entry.name = leaf.path.substr(section->name.size() + 1);
    if (!entry.name.starts_with(section->prefix))
      entry.name = section->prefix + entry.name;
  }
  const Key *key = findKey(accelerateKeys(), entry.name);
  // The gradient_* keys may also stand under deepspeed_config, and dynamo_backend at the top.
  bool standsElsewhere = entry.section == "deepspeed_config" ? entry.name.starts_with("gradient_")
                                                             : entry.name == "dynamo_backend";
  if (key && (key->section == entry.section || standsElsewhere))
    entry.key = key;
  return entry;
}

Entry deepSpeedEntry(const Leaf &leaf) {
  return {.name = commonName(leaf.path),
          .section = deepSpeedSection,
          .key = findKey(deepSpeedKeys(), leaf.path)};
}

bool isSection(const std::string &path, bool isDeepSpeed) {
  if (!isDeepSpeed)
    return sectionOf(path) && sectionOf(path)->name == path;
  return std::ranges::any_of(deepSpeedKeys(),
                             [&](const Key &key) { return key.name.starts_with(path + '.'); });
}

} // namespace

bool addEntries(const std::vector<Leaf> &leaves, const std::string &file, Entries &entries,
                bool isDeepSpeeds) {
  auto known = [&](auto entryOf) {
    return std::ranges::count_if(leaves, [&](const Leaf &leaf) { return entryOf(leaf).key; });
  };
  bool isDeepSpeed = isDeepSpeeds || known(deepSpeedEntry) > known(accelerateEntry);
  for (const Leaf &leaf : leaves) {
    Entry entry = isDeepSpeed ? deepSpeedEntry(leaf) : accelerateEntry(leaf);
    entry.value = leaf.value;
    entry.file = file;
    entry.written = leaf.path;
    if (!entry.key && isSection(leaf.path, isDeepSpeed)) {
      if (!leaf.value.empty() && !entry.isOff())
        entry.refuse(text("expected keys below it, not '", leaf.value, "'"));
    } else if (!entry.key || !leaf.value.empty()) {
      entries.add(std::move(entry));
    }
  }
  return isDeepSpeed;
}

std::string hintFor(const Entry &unknown) {
  bool isDeepSpeed = unknown.isFromDeepSpeed();
  if (const Key *key = findKey(accelerateKeys(), unknown.name); key && !isDeepSpeed)
    return key->section.empty() ? "; it belongs at the top level"
                                : "; it belongs under " + key->section;

  // The misspelt part is compared alone, or a long path would make any two keys seem near.
  std::string path = isDeepSpeed || unknown.section.empty() ? unknown.written : unknown.name;
  std::vector<std::string> names;
  for (const Key &key : isDeepSpeed ? deepSpeedKeys() : accelerateKeys())
    if (isDeepSpeed || key.section == unknown.section)
      names.push_back(key.name);
  if (unknown.section.empty())
    for (const Section &section : accelerateSections())
      names.push_back(section.name);
  for (size_t start = 0;;) {
    size_t end = path.find('.', start);
    std::string part = path.substr(start, end - start);
    std::vector<std::string> siblings;
    for (const std::string &name : names)
      if (name.starts_with(path.substr(0, start)))
        siblings.push_back(name.substr(start, name.find('.', start) - start));
    if (std::ranges::find(siblings, part) == siblings.end())
      return suggestion(part, siblings);
    if (end == std::string::npos)
      return "";
    start = end + 1;
  }
}

} // namespace acc::config
