#include "data/Shards.h"

#include "acc/Support/Error.h"
#include "acc/Support/Json.h"
#include "acc/Support/Text.h"
#include "data/Array.h"

#include <algorithm>
#include <cstring>
#include <regex>

namespace fs = std::filesystem;

namespace acc::runtime {

using Paths = std::vector<fs::path>;

static std::string lowered(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char x) { return std::tolower(x); });
  return name;
}

std::string extensionOf(const fs::path &path) { return lowered(path.extension()); }

std::optional<TableFormat> tableFormatOf(const fs::path &path) {
  using enum TableFormat;
  static const std::map<std::string, TableFormat> formats{
      {".parquet", Parquet}, {".pq", Parquet},      {".arrow", Arrow},
      {".feather", Arrow},   {".jsonl", JsonLines}, {".ndjson", JsonLines},
      {".json", JsonLines},  {".csv", Csv},         {".tsv", Csv}};
  bool isPacked = extensionOf(path) == ".gz";
  auto found = formats.find(extensionOf(isPacked ? path.stem() : path));
  bool isKnown = found != formats.end() && (!isPacked || found->second >= JsonLines);
  return isKnown ? std::optional(found->second) : std::nullopt;
}

/// What `save_to_disk` lists in that file under that key.
static Json listedIn(const fs::path &file, const char *key) {
  Json all = Json::parse(MappedFile(file).bytes(), nullptr, /*allow_exceptions=*/false);
  if (!all.contains(key) || !all[key].is_array())
    throw InputError(text(file.string(), " is damaged: it lists no ", key));
  return all[key];
}

static std::string chooseSplit(const fs::path &folder, const std::vector<std::string> &splits,
                               SplitChoice choice) {
  if (choice == SplitChoice::HeldOut && splits == std::vector<std::string>{"train"})
    throw InputError(text(folder.string(), " has only the split train, so there is nothing to "
                                           "evaluate on; give --eval-data other rows"));
  if (splits.size() == 1)
    return splits.front();
  using Names = std::vector<std::string>;
  for (const std::string &name : choice == SplitChoice::Training
                                     ? Names{"train"}
                                     : Names{"validation", "valid", "val", "dev", "eval", "test"})
    if (std::ranges::count(splits, name) > 0)
      return name;
  throw InputError(text(folder.string(), " has the splits ", listSome(splits),
                        "; name a folder or file with only one"));
}

/// The word in a path that tells its split, as on Hugging Face's hub. Empty if none does.
static std::string splitOf(const fs::path &relative) {
  static const std::regex word("(?:^|[^a-z])(train|validation|valid|val|dev|eval|test|unsupervised)"
                               "(?:ing|uation)?(?:set|data|dataset)?[^a-z]");
  std::string name = lowered(relative);
  std::smatch match;
  return std::regex_search(name, match, word) ? match.str(1) : "";
}

/// Those in the folder, or else those below it.
static Paths tablesIn(const fs::path &folder) {
  Paths files, folders;
  std::error_code error;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, error)) {
    std::string name = entry.path().filename();
    if (extensionOf(name) == ".npy")
      return {};
    if (name.starts_with('.') || name.starts_with('_') || name.starts_with("dataset_info"))
      continue;
    if (entry.is_directory(error))
      folders.push_back(entry);
    else if (tableFormatOf(name))
      files.push_back(entry);
  }
  if (files.empty())
    for (const fs::path &below : folders)
      std::ranges::move(tablesIn(below), std::back_inserter(files));
  return files;
}

/// Without the folders of a partitioned table, such as "year=2024".
static fs::path homeOf(const fs::path &shard) {
  fs::path folder = shard.parent_path();
  return folder.filename().string().find('=') == std::string::npos ? folder : homeOf(folder);
}

static Paths shardsIn(const fs::path &folder, SplitChoice choice) {
  std::map<std::string, Paths> bySplit;
  for (const fs::path &path : tablesIn(folder))
    bySplit[splitOf(path.lexically_relative(folder))].push_back(path);
  if (bySplit.empty())
    return {};
  if (bySplit.size() > 1 && bySplit.contains(""))
    throw InputError(
        text(bySplit[""].front().string(),
             " belongs to none of the splits in that folder; name a folder or file with only one"));
  std::vector<std::string> splits;
  splits.reserve(bySplit.size());
  for (const auto &[split, files] : bySplit)
    splits.push_back(split);
  Paths shards = bySplit[chooseSplit(folder, splits, choice)];
  // part-2 goes before part-10.
  std::ranges::sort(shards, [](const fs::path &a, const fs::path &b) {
    return ::strverscmp(a.c_str(), b.c_str()) < 0;
  });
  for (const fs::path &other : shards)
    if (tableFormatOf(other) != tableFormatOf(shards.front()) ||
        homeOf(other) != homeOf(shards.front()))
      throw InputError(text(folder.string(), " holds both ",
                            shards.front().lexically_relative(folder).string(), " and ",
                            other.lexically_relative(folder).string(),
                            "; name one, or a folder with one kind of file"));
  return shards;
}

Paths findShards(const fs::path &source, SplitChoice choice) {
  std::error_code missing;
  if (!fs::is_directory(source, missing))
    return tableFormatOf(source) ? Paths{source} : Paths();
  if (fs::path splits = source / "dataset_dict.json"; fs::exists(splits, missing))
    return findShards(source / chooseSplit(source, listedIn(splits, "splits"), choice), choice);
  if (!fs::exists(source / "state.json", missing))
    return shardsIn(source, choice);
  Paths shards;
  for (const Json &file : listedIn(source / "state.json", "_data_files"))
    shards.push_back(source / file.value("filename", ""));
  return shards;
}

} // namespace acc::runtime
