// A script's inputs, divided among the ranks.
#pragma once

#include "acc/Program/Program.h"

#include <span>

namespace acc::runtime {

/// Describes the first element that would index outside a table, if there is one.
std::optional<std::string> findBadIndex(const program::Input &input, std::string_view elements);

/// Copies a rank's rows to `to`. As in BatchLayout, a slot without a row repeats a real one.
void copyOwnRows(const program::Input &input, int64_t microBatches, std::string_view elements,
                 std::span<const program::MeshAxis> mesh, int64_t rank, char *to);

} // namespace acc::runtime
