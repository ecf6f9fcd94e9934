// Values as bytes, by cereal. It trusts what it reads, so bytes are decoded only once their hash is
// known to match.
#pragma once

#include <cereal/archives/binary.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

namespace acc::program {

std::string encode(const auto &...values) {
  std::ostringstream stream;
  (cereal::BinaryOutputArchive(stream))(values...);
  return std::move(stream).str();
}

void decode(std::string_view bytes, auto &...values) {
  std::istringstream stream{std::string(bytes)};
  (cereal::BinaryInputArchive(stream))(values...);
}

/// The bytes behind a hash of `context` and themselves.
std::string seal(std::string_view bytes, std::string_view context = "");
/// Nothing if the hash does not match.
std::optional<std::string_view> unseal(std::string_view sealed, std::string_view context = "");

} // namespace acc::program
