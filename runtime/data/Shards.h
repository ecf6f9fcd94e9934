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

/// Which of a folder's splits to take. Only `HeldOut` never takes the one for training.
enum class SplitChoice : uint8_t { Training, Validation, HeldOut };

/// In the order of their rows; none if the source is no table. Throws InputError.
std::vector<std::filesystem::path> findShards(const std::filesystem::path &source,
                                              SplitChoice choice);

} // namespace acc::runtime
