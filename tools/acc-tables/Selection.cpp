#include "Selection.h"

#include <algorithm>
#include <set>

namespace acc::tables {

/// What pandas calls the row numbers that it saves.
static bool isRowNumber(const std::string &name) {
  return name.empty() || name == "Unnamed: 0" || name.starts_with("__index_level_");
}

static bool isLabel(const std::string &name) { return name == "labels" || name == "label"; }

Selection select(const std::vector<std::string> &names, const runtime::TableRequest &request) {
  auto has = [&](const std::string &name) { return std::ranges::count(names, name) > 0; };
  Selection selection;
  for (const std::string &input : request.inputs) {
    if (request.chosen.contains(input))
      selection[input] = request.chosen.at(input);
    else if (has(input))
      selection[input] = {input};
    else if (input == "labels" && has("label"))
      selection[input] = {"label"};
  }
  std::set<std::string> taken;
  for (const auto &[input, columns] : selection)
    taken.insert(columns.begin(), columns.end());
  if (!request.soleInput.empty() && !selection.contains(request.soleInput))
    for (const std::string &name : names)
      if (!isRowNumber(name) && !isLabel(name) && !taken.contains(name))
        selection[request.soleInput].push_back(name);
  return selection;
}

} // namespace acc::tables
