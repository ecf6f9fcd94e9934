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

/// For what acc and the optimizers ask of each weight, mostly with the overrides off already.
static auto pastOverrides(auto work) {
  return imported<"torch._C:_is_torch_function_all_disabled">()().isTrue() ? work()
                                                                           : withoutOverrides(work);
}

static Object requiresGrad(Handle standIn) {
  if (!standIn.attr("deferred"_s).isNone())
    return Py_True;
  return pastOverrides([&] { return Object(boolean(showsGradient(standIn))); });
}

static void showGradient(Handle standIn) {
  if (!standIn.attr("deferred"_s).isNone())
    session().attr("deferred"_s).method("catch_up"_s);
}

static Object gradOf(Handle standIn) {
  showGradient(standIn);
  return pastOverrides([&] { return getThrough(imported<"torch._C:TensorBase.grad">(), standIn); });
}

static void setGrad(Handle standIn, Handle gradient) {
  showGradient(standIn);
  reveal();
  pastOverrides([&] { setThrough(imported<"torch._C:TensorBase.grad">(), standIn, gradient); });
}

void exportStandIns(const Exports &exports) {
  exports.add({function<nodeOf>("node_of"), function<wrapCell>("wrap_cell"), function<wrap>("wrap"),
               function<requiresGrad>("requires_grad_of"), function<showGradient>("show_gradient"),
               function<gradOf>("grad_of"), function<setGrad>("set_grad")});
}

} // namespace acc::native
