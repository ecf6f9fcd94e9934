#include "Recycling.h"

namespace acc::native {
namespace {

/// With more shapes than this, they have been changing, and few will come again.
constexpr Py_ssize_t mostKinds = 256;

Object kindOf(Handle meta, Handle offset) {
  return offset.integer() == 0 ? Object(meta) : tuple(meta, offset);
}

Object takeSpare(Handle kind) {
  Handle alike = session().attr("spare_tensors"_s).find(kind);
  Py_ssize_t count = alike ? PyList_Size(alike) : 0;
  if (count == 0)
    return {};
  Object tensor = PyList_GetItem(alike, count - 1);
  check(PyList_SetSlice(alike, count - 1, count, nullptr));
  PyObject_GC_Track(tensor);
  return tensor;
}

bool isHeldOnce(Handle object) { return Py_REFCNT(object) == 1; }

/// A write, and all that watches for one, refers weakly to the cell.
bool isAsNew(Handle tensor, Handle attributes) {
  if (!tensor.hasType(standInType()) || PyDict_Size(attributes) != 3)
    return false;
  Cell &cell = Cell::of(attributes.find("cell"_s));
  return isHeldOnce(cell) && !cell.weakReferences && cell.memory.isNone() && cell.latest.isNone() &&
         cell.role == valueRole() && !imported<"weakref:getweakrefcount">()(tensor).isTrue();
}

/// False if it is in use, or has been put to one.
bool keepAsSpare(Handle tensor) {
  if (!isHeldOnce(tensor))
    return false;
  Object attributes = Object::of(PyObject_GenericGetDict(tensor, nullptr));
  if (!isAsNew(tensor, attributes))
    return false;
  Cell &cell = Cell::of(attributes.find("cell"_s));
  Object kind = kindOf(cell.meta, cell.offset), spares = session().attr("spare_tensors"_s);
  attributes.put("deferred"_s, Py_None);
  if (!cell.base.isNone())
    attributes.put("viewed"_s, Py_None);
  cell.node = cell.base = cell.view = cell.source = Py_None;
  // Scripts search the collector's objects for tensors.
  PyObject_GC_UnTrack(tensor);
  if (Handle alike = spares.find(kind))
    return alike.append(tensor), true;
  if (PyDict_Size(spares) == mostKinds)
    PyDict_Clear(spares);
  spares.put(kind, listOf(Objects{tensor}));
  return true;
}

/// Now and then takes the dead out of the list's last entries, while they are still in the cache.
void recycleLatest(Handle list, auto tensorOf, auto recycle) {
  constexpr Py_ssize_t period = 16, latest = 32;
  static Py_ssize_t calls = 0;
  if (++calls % period != 0)
    return;
  Py_ssize_t count = PyList_Size(list), dead = 0;
  for (Py_ssize_t index = count - 1; index >= std::max<Py_ssize_t>(count - latest, 0); --index)
    if (recycle(tensorOf(Handle(PyList_GetItem(list, index))))) {
      check(PySequence_DelItem(list, index));
      ++dead;
    }
  Object engine = session().attr("engine"_s);
  engine.set("dropped"_s, integer(engine.attr("dropped"_s).integer() + dead));
}

/// Empties a list, and gives the entries that are in use. The cells that stay are tracked.
Objects survivorsOf(Handle list, auto tensorOf, auto recycle) {
  Objects entries = itemsOf(list), survivors, cells;
  check(PyList_SetSlice(list, 0, PY_SSIZE_T_MAX, nullptr));
  Object engine = session().attr("engine"_s);
  Py_ssize_t dropped = engine.attr("dropped"_s).integer() + std::ssize(entries);
  // The newest first, since a view holds its base.
  for (; !entries.empty(); entries.pop_back())
    if (Handle tensor = tensorOf(entries.back()); !recycle(tensor)) {
      if (!isHeldOnce(tensor))
        survivors.push_back(entries.back());
      cells.push_back(tuple(weakReference(cellOf(tensor)), Py_None));
    }
  std::ranges::reverse(survivors);
  std::ranges::reverse(cells);
  // Ahead of any write to them.
  check(PyList_SetSlice(engine.attr("changed"_s), 0, 0, listOf(cells)));
  engine.set("dropped"_s, integer(dropped - std::ssize(cells)));
  return survivors;
}

auto recyclerFor(Handle tape) {
  // Their aliases share their versions.
  return [detached = tape.attr("detached"_s)](Handle tensor) {
    bool hasAlias = PySet_Size(detached) > 0 && detached.contains(tensor.attr("deferred"_s));
    return !hasAlias && keepAsSpare(tensor);
  };
}

Handle tensorOfUnseen(Handle entry) { return entry.at(0); }

void collect(Handle tape) {
  for (Handle tensor : survivorsOf(tape.attr("fresh"_s), std::identity(), recyclerFor(tape)))
    tape.attr("tensors"_s).append(weakReference(tensor));
}

Object collectUnseen() {
  return listOf(survivorsOf(session().attr("unseen"_s), tensorOfUnseen, keepAsSpare));
}

Object tensorFor(Node &node, Handle base, Handle view, Py_ssize_t index) {
  bool isView = !base.isNone();
  Object call = isView ? view.attr("call"_s) : Object();
  Object meta = isView ? Object(call.attr("results"_s).at(index)) : node.meta;
  Object offset = isView ? offsetOf(cellOf(base), call, index) : integer(0);
  Object tensor = takeSpare(kindOf(meta, offset));
  if (!tensor) {
    Object cell = makeCell(node, Py_None);
    Cell::of(cell).meta = meta;
    Cell::of(cell).offset = offset;
    tensor = wrapWithTripwire(Cell::of(cell));
    tensor.set("deferred"_s, Py_None);
    tensor.set("viewed"_s, Py_None);
  }
  Cell &cell = cellOf(tensor);
  cell.node = node;
  if (isView) {
    derive(cell, cellOf(base), call, index, /*isCurrent=*/true);
    tensor.set("viewed"_s, base);
  }
  return tensor;
}

} // namespace

Object deferredTensor(Handle tape, Node &node, Handle base, Handle view, Py_ssize_t index) {
  Object tensor = tensorFor(node, base, view, index);
  tensor.set("deferred"_s, node);
  tape.attr("fresh"_s).append(tensor);
  recycleLatest(tape.attr("fresh"_s), std::identity(), recyclerFor(tape));
  return tensor;
}

Object unseenTensor(Node &node, Handle base, Handle view, bool isTaped) {
  Object tensor = tensorFor(node, base, view, 0);
  session().attr("unseen"_s).append(tuple(tensor, view, boolean(isTaped)));
  recycleLatest(session().attr("unseen"_s), tensorOfUnseen, keepAsSpare);
  return tensor;
}

void exportRecycling(const Exports &exports) {
  exports.add({function<collect>("collect"), function<collectUnseen>("collect_unseen")});
}

} // namespace acc::native
