// How large and how deep a model file may be. Each is far above what real models need.
#pragma once

#include <cstddef>
#include <string_view>

namespace acc::importer {

namespace limit {
/// Nodes, before and after functions are inlined.
inline constexpr size_t nodes = 1 << 20;
/// Messages, names and strings in the file. Parsing spends some hundred bytes on each.
inline constexpr size_t fields = 1 << 24;
/// Graphs within graphs, and calls within functions.
inline constexpr int nesting = 24;
/// What inlining functions may add to the model; and likewise the audit's copies of tensors.
inline constexpr size_t addedBytes = size_t{1} << 30;
} // namespace limit

/// Throws InputError if the encoded model is past a limit, before any memory is spent on it.
void checkEncodedSize(std::string_view bytes, std::string_view file);

} // namespace acc::importer
