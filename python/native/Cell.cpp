#include "Cell.h"

#include <ranges>

namespace acc::native {

Object makeCell(Node &node, Handle role) {
  Object object = Cell::allocate();
  Cell &cell = Cell::of(object);
  cell.node = node;
  cell.meta = node.meta;
  cell.offset = integer(0);
  cell.role = role.isNone() ? valueRole() : role;
  return object;
}

Object offsetOf(Cell &base, Handle view, Py_ssize_t index) {
  return integer(base.offset.integer() + view.attr("offsets"_s).at(index).integer());
}

void derive(Cell &cell, Cell &base, Handle view, Py_ssize_t index, bool isCurrent) {
  cell.base = base;
  cell.view = view;
  cell.index = integer(index);
  if (isCurrent)
    cell.source = base.node;
}

Object viewed(Cell &base, Handle view, Py_ssize_t index, Handle node) {
  Object object = makeCell(Node::of(node.isNone() ? Handle(base.node) : node), Py_None);
  Cell &cell = Cell::of(object);
  cell.meta = view.attr("results"_s).at(index);
  cell.offset = offsetOf(base, view, index);
  derive(cell, base, view, index, !node.isNone());
  return object;
}

static Cell &rootOf(Cell &cell) {
  Cell *root = &cell;
  while (!root->base.isNone())
    root = &Cell::of(root->base);
  return *root;
}

static void follow(Cell &cell, Handle source) {
  if (source == cell.source)
    return;
  if (cell.view.attr("is_for_ranks"_s).isTrue())
    cell.node = apply(cell.view, tuple(source), false, Py_None).at(cell.index.integer());
  else
    cell.node = Handle(cell).method("copy_on_host"_s);
  cell.source = source;
}

Object current(Cell &cell) {
  if (cell.base.isNone()) {
    if (!cell.memory.isNone())
      Handle(cell).method("take_lent_change"_s);
    return cell.node;
  }
  // A chain of views may be too long for recursion.
  std::vector<Cell *> views;
  Cell *root = &cell;
  for (; !root->base.isNone(); root = &Cell::of(root->base))
    views.push_back(root);
  current(*root);
  for (Cell *view : std::views::reverse(views))
    follow(*view, Object(Cell::of(view->base).node));
  return cell.node;
}

void track(Cell &cell, Handle before) {
  session().attr("engine"_s).attr("changed"_s).append(tuple(weakReference(cell), before));
}

static void hold(Cell &root, Node &node) {
  if (!node.host.isNone() && node.remote.isNone() && root.role != valueRole())
    node.role = root.role;
  if (Handle name = Node::of(root.node).name; name.isTrue())
    node.name = name;
  root.node = node;
  if (!root.latest.isNone())
    check(PySequence_SetItem(root.latest, 0, Handle(node)));
}

static void replace(Cell &root, Node &node) {
  hold(root, node);
  if (!root.memory.isNone() && root.memory.method("has_holders"_s).isTrue())
    session().attr("engine"_s).attr("out_of_step"_s).add(root);
  else
    root.memory = Py_None;
}

void assign(Cell &cell, Node &node, bool buildsOnOld) {
  Cell &root = rootOf(cell);
  Object before = current(root);
  if (&root != &cell) {
    Object whole = imported<"acc.script.graph.writing:whole_with">()(cell, node, before);
    return assign(root, Node::of(whole), false);
  }
  if (node.isPending()) {
    track(root, before);
    if (Node &old = Node::of(before); buildsOnOld)
      node.replaces = old.isPending() ? old.replaces : before;
  }
  replace(root, node);
}

static void update(Handle call, const Objects &changed, const Objects &others) {
  Objects cells, inputs;
  for (Handle tensor : changed)
    inputs.push_back(current(Cell::of(cells.emplace_back(tensor.attr("cell"_s)))));
  inputs.insert(inputs.end(), others.begin(), others.end());
  Objects nodes = apply(call, tupleOf(inputs), false, Py_None);
  for (size_t index = 0; index < cells.size(); ++index)
    assign(Cell::of(cells[index]), Node::of(nodes.at(index)), /*buildsOnOld=*/true);
}

static Object pendingCells(Handle engine) {
  Objects entries = itemsOf(engine.attr("changed"_s)), alive, pending;
  Object seen = Object::of(PySet_New(nullptr));
  for (Handle entry : entries) {
    Object held = entry.at(0)();
    if (held.isNone())
      continue;
    alive.emplace_back(entry);
    if (Cell &cell = Cell::of(held);
        cell.base.isNone() && Node::of(cell.node).isPending() && !seen.contains(held)) {
      seen.add(held);
      pending.push_back(held);
    }
  }
  engine.set("changed"_s, listOf(alive));
  engine.set("dropped"_s,
             integer(engine.attr("dropped"_s).integer() + std::ssize(entries) - std::ssize(alive)));
  return listOf(pending);
}

static Handle root(Cell &cell) { return rootOf(cell); }

void exportCells(const Exports &exports) {
  Cell::exportTo<makeCell>(exports, "acc.script.native.CellFields",
                           {ACC_MEMBER(Cell, node, "node"), ACC_MEMBER(Cell, meta, "meta"),
                            ACC_MEMBER(Cell, offset, "offset"), ACC_MEMBER(Cell, role, "role"),
                            ACC_MEMBER(Cell, base, "base"), ACC_MEMBER(Cell, memory, "memory"),
                            ACC_MEMBER(Cell, latest, "latest"), ACC_MEMBER(Cell, view, "view"),
                            ACC_MEMBER(Cell, index, "index")},
                           {method<viewed>("viewed"), method<current>("current"),
                            method<hold>("hold"), method<replace>("replace"),
                            method<track>("track")},
                           {property<root>("root")});
  exports.add({function<assign>("assign"), function<update>("update"),
               function<pendingCells>("pending_cells")});
}

} // namespace acc::native
