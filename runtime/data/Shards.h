// The files of a table: one, a folder of them, or what `datasets` saves.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace acc::runtime {

enum class TableFormat : uint8_t { Parquet, Arrow, JsonLines, Csv };

/// In lower case.
std::string extensionOf(const std::filesystem::path &path);
std::optional<TableFormat> tableFormatOf(const std::filesystem::path &path);

/// In the order of their rows; none if the source is no table. Of several splits, it takes the one
/// for training or else that for validation. Throws InputError.
std::vector<std::filesystem::path> findShards(const std::filesystem::path &source, bool trains);

} // namespace acc::runtime
