// What a stand-in holds now. acc.script.tensor.cells.Cell says what its fields mean.
#pragma once

#include "Node.h"

namespace acc::native {

struct Cell : Instance<Cell> {
  Object node, meta, offset, role, base, memory, latest, view, index, source;

  static Handle type() { return imported<"acc.script.tensor.cells:Cell">(); }
  Object *firstField() { return &node; }
};

/// `role` may be None for a mere value.
Object makeCell(Node &node, Handle role);
/// The cell of a view. `node` is its present one, or None.
Object viewed(Cell &base, Handle view, Py_ssize_t index, Handle node);
Object offsetOf(Cell &base, Handle view, Py_ssize_t index);
/// Makes a cell that has the view's shape and offset follow the base.
void derive(Cell &cell, Cell &base, Handle view, Py_ssize_t index, bool isCurrent);
Object current(Cell &cell);
/// If the cell is still alive at the next flush, its node is computed.
void track(Cell &cell, Handle before);
void assign(Cell &cell, Node &node, bool buildsOnOld);

} // namespace acc::native
