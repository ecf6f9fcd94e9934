#include "data/Table.h"

#include "acc/Support/Cache.h"
#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"
#include "job/Process.h"

#include <fcntl.h>
#include <iomanip>
#include <sys/file.h>

namespace fs = std::filesystem;

namespace acc::runtime {

constexpr const char *cachePart = "tables";

static TableRequest requestFor(const std::vector<fs::path> &shards,
                               std::span<const program::Input> inputs, const Columns &chosen) {
  TableRequest request{{shards.begin(), shards.end()}};
  std::vector<std::string> features;
  for (const program::Input &input : inputs) {
    request.inputs.push_back(input.name);
    if (!isFloat(elementOf(input.type)))
      request.integerInputs.push_back(input.name);
    if (input.name != "labels")
      features.push_back(input.name);
  }
  request.soleInput = features.size() == 1 ? features.front() : "";
  request.chosen = chosen;
  if (std::ranges::any_of(inputs, [](const program::Input &x) { return !x.fallback.empty(); }))
    for (const std::string &mask : lossMasks)
      if (std::ranges::count(request.inputs, mask) == 0)
        request.inputs.push_back(mask);
  return request;
}

static std::string signatureOf(const std::vector<fs::path> &shards) {
  std::string all;
  for (const fs::path &shard : shards)
    all += MappedFile(shard).signature() + ' ';
  return all;
}

/// Nothing if the cache lacks a part of it.
static std::optional<Table> mapped(const std::string &source, const std::string &stem) {
  auto map = [](const std::string &path) {
    markUsed(path);
    return Bytes::map(path);
  };
  try {
    FlatTable flat = Json::parse(map(stem + ".table").view());
    if (!flat.refusal.empty())
      return std::nullopt;
    Table table{flat.rows, flat.names};
    for (const auto &[input, column] : flat.columns)
      table.columns[input] = {
          column,
          column.names.size() == 1
              ? text("column '", column.names[0], "' of ", source)
              : text("the matrix of the columns ", listSome(column.names), " of ", source),
          map(column.valuesFile), map(column.endsFile)};
    return table;
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

static void flatten(const std::string &source, const TableRequest &request,
                    const std::string &stem) {
  trimCache(cachePart); // Not afterwards, when it would take a large table from the other ranks.
  writeFile(stem + ".request", printJson(request));
  if (int status =
          waitForProcess(startProcess({currentExecutable().parent_path() / "acc-tables", stem})))
    throw InputError(text("cannot read ", source, ": acc-tables ", describeEnd(status)));
  FlatTable flat = Json::parse(MappedFile(stem + ".table").bytes());
  if (!flat.refusal.empty())
    throw InputError(flat.refusal);
}

Table openTable(const std::string &source, const std::vector<fs::path> &shards,
                std::span<const program::Input> inputs, const Columns &chosen) {
  TableRequest request = requestFor(shards, inputs, chosen);
  std::string signature = signatureOf(shards);
  fs::path folder = fs::absolute(cacheFolder() / cachePart);
  std::string stem = folder / text(std::hex, std::setw(16), std::setfill('0'),
                                   hashBytes(text(buildId(), signature, printJson(request))));
  std::error_code reportedBelow;
  fs::create_directories(folder, reportedBelow);
  // The first rank flattens it, while the others wait.
  Descriptor lock(::open((stem + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock)
    throw InputError(text("cannot keep the rows of ", source, " in ", folder.string(), ": ",
                          systemError(), "; set ACC_CACHE_DIR to a writable folder"));
  ::flock(lock.get(), LOCK_EX); // Without locks, each rank writes the same files.
  if (std::optional<Table> table = mapped(source, stem))
    return *table;
  flatten(source, request, stem);
  if (signatureOf(shards) != signature)
    throw InputError(text(source, " was written to while the run was reading it"));
  if (std::optional<Table> table = mapped(source, stem))
    return *table;
  throw InputError(text("the rows of ", source, " were removed from ", folder.string(),
                        "; start the run again"));
}

} // namespace acc::runtime
