#include "check/Verdicts.h"

#include "acc/Support/Cache.h"
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"

#include <fstream>

namespace acc::runtime::cuda {

constexpr std::string_view passed = "passed";
constexpr std::string_view failed = "failed: ";

/// Empty, and so neither read nor written, for a user who has no cache.
static std::filesystem::path fileFor(const std::string &machine) {
  try {
    return cacheFolder() / "verdicts" / text(std::hex, hashBytes(machine), ".txt");
  } catch (const InputError &) {
    return {};
  }
}

Verdicts::Verdicts(const std::string &machine) : machine(machine), path(fileFor(machine)) {
  std::ifstream file(path);
  // A later line replaces an earlier one, and a damaged one says nothing.
  for (std::string line; std::getline(file, line);) {
    size_t tab = line.find('\t');
    std::string answer = tab == std::string::npos ? "" : line.substr(tab + 1);
    if (answer == passed)
      known[line.substr(0, tab)] = std::nullopt;
    else if (answer.starts_with(failed))
      known[line.substr(0, tab)] = answer.substr(failed.size());
  }
}

const Finding *Verdicts::find(const std::string &question) const {
  auto found = known.find(question);
  return found == known.end() ? nullptr : &found->second;
}

void Verdicts::record(const std::string &question, const Finding &finding) {
  known[question] = finding;
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::string heading = std::filesystem::exists(path, ignored) ? "" : machine + '\n';
  if (!heading.empty())
    trimCache("verdicts");
  // In one write, since other ranks append too.
  std::ofstream(path, std::ios::app)
      << text(heading, question, '\t', finding ? text(failed, *finding) : text(passed), '\n');
}

} // namespace acc::runtime::cuda
