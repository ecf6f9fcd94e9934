#include "serve/Inputs.h"

#include "acc/Support/Arithmetic.h"
#include "acc/Support/Text.h"
#include "data/Element.h"
#include "device/Mesh.h"

namespace acc::runtime {

std::optional<std::string> findBadIndex(const program::Input &input, std::string_view elements) {
  if (input.ranges.empty())
    return std::nullopt;
  std::vector<int64_t> indices(elements.size() / program::byteSize(input.type));
  convert(elementOf(input.type), elements, Element::I64,
          reinterpret_cast<std::byte *>(indices.data()));
  for (const program::IndexRange &range : input.ranges)
    for (int64_t index : indices)
      if ((index < range.least || index >= range.limit) && index != range.ignored)
        return text("index ", index, " is outside ", range.least, " to ", range.limit - 1, ", in ",
                    range.subject);
  return std::nullopt;
}

void copyOwnRows(const program::Input &input, int64_t microBatches, std::string_view elements,
                 std::span<const program::MeshAxis> mesh, int64_t rank, char *to) {
  if (input.localRows == 0 || elements.empty()) {
    elements.copy(to, elements.size());
    return;
  }
  int64_t rowBytes = program::elementCount(input.rowShape) * program::byteSize(input.type);
  int64_t rows = std::ssize(elements) / rowBytes;
  int64_t first = 0;
  for (const program::Split &split : input.splits)
    first += axisPosition(mesh, split.axis, rank) * split.tile;
  for (int64_t slot = 0; slot < microBatches * input.localRows; ++slot) {
    int64_t row =
        slot / input.localRows * ceilDiv(rows, microBatches) + first + slot % input.localRows;
    elements.copy(to + slot * rowBytes, rowBytes, std::min(row, rows - 1) * rowBytes);
  }
}

} // namespace acc::runtime
