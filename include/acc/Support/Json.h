#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace acc {

using Json = nlohmann::json;

/// A name from a model may be any bytes. Those that are not UTF-8 are replaced.
inline std::string printJson(const Json &value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

template <typename T>
Json jsonOrNull(const std::optional<T> &value) {
  return value ? Json(*value) : Json();
}

} // namespace acc
