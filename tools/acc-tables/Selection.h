// Which of a table's columns feed each of a model's inputs.
#pragma once

#include "data/Table.h"

namespace acc::tables {

/// By input. Several columns are single numbers, which make a vector together. An input that the
/// table lacks is left out.
using Selection = std::map<std::string, std::vector<std::string>>;

Selection select(const std::vector<std::string> &names, const runtime::TableRequest &request);

} // namespace acc::tables
