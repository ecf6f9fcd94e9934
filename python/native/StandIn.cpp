#include "StandIn.h"

namespace acc::native {

Object nodeOf(Handle tensor) {
  if (!isStandIn(tensor))
    return imported<"acc.script.graph.values:snapshot">()(tensor);
  return current(Cell::of(tensor.attr("cell"_s)));
}

static Object makeWrapper(Cell &cell, Handle keywords) {
  Handle meta = cell.meta;
  Object arguments = tuple(standInType(), meta.attr("shape"_s), meta.attr("stride"_s), cell.offset,
                           Py_None, meta.attr("dtype"_s));
  Object tensor = Object::of(
      PyObject_Call(imported<"torch:Tensor._make_wrapper_subclass">(), arguments, keywords));
  tensor.set("cell"_s, cell);
  return tensor;
}

Object wrapCell(Cell &cell) { return makeWrapper(cell, nullptr); }

Object wrap(Node &node, Handle role) {
  Object cell = makeCell(node, role);
  if (node.isPending())
    track(Cell::of(cell), Py_None);
  return wrapCell(Cell::of(cell));
}

Object wrapDeferred(Cell &cell) {
  Object tensor = makeWrapper(cell, imported<"acc.script.tensor.dispatch:WITH_TRIPWIRE">());
  tensor.set("deferred"_s, cell.node);
  return tensor;
}

void exportStandIns(const Exports &exports) {
  exports.add(
      {function<nodeOf>("node_of"), function<wrapCell>("wrap_cell"), function<wrap>("wrap")});
}

} // namespace acc::native
