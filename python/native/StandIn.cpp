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

Object wrapWithTripwire(Cell &cell) {
  return makeWrapper(cell, imported<"acc.script.tensor.dispatch:WITH_TRIPWIRE">());
}

void reveal() {
  if (session().attr("unseen"_s).isTrue())
    imported<"acc.script.tensor.unseen:reveal">()();
}

bool showsGradient(Handle tensor) {
  return getThrough(imported<"torch._C:TensorBase.requires_grad">(), tensor).isTrue();
}

static Object requiresGrad(Handle standIn) {
  if (!standIn.attr("deferred"_s).isNone())
    return Py_True;
  return withoutOverrides([&] { return Object(boolean(showsGradient(standIn))); });
}

static void showGradient(Handle standIn) {
  if (!standIn.attr("deferred"_s).isNone())
    session().attr("deferred"_s).method("catch_up"_s);
}

static Object gradOf(Handle standIn) {
  showGradient(standIn);
  return withoutOverrides(
      [&] { return getThrough(imported<"torch._C:TensorBase.grad">(), standIn); });
}

static void setGrad(Handle standIn, Handle gradient) {
  showGradient(standIn);
  reveal();
  withoutOverrides([&] { setThrough(imported<"torch._C:TensorBase.grad">(), standIn, gradient); });
}

void exportStandIns(const Exports &exports) {
  exports.add({function<nodeOf>("node_of"), function<wrapCell>("wrap_cell"), function<wrap>("wrap"),
               function<requiresGrad>("requires_grad_of"), function<showGradient>("show_gradient"),
               function<gradOf>("grad_of"), function<setGrad>("set_grad")});
}

} // namespace acc::native
