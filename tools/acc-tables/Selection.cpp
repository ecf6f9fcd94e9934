#include "Selection.h"

#include <algorithm>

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
    if (has(input))
      selection[input] = {input};
    else if (input == "labels" && has("label"))
      selection[input] = {"label"};
  }
  if (!request.soleInput.empty() && !selection.contains(request.soleInput))
    for (const std::string &name : names)
      if (!isRowNumber(name) && !isLabel(name))
        selection[request.soleInput].push_back(name);
  return selection;
}

} // namespace acc::tables
