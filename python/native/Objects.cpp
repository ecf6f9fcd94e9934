#include "Objects.h"

#include <string_view>
#include <structmember.h>

namespace acc::native {

void raise(PyObject *kind, const char *message) {
  PyErr_SetString(kind, message);
  throw Raised();
}

Py_ssize_t Handle::integer() const {
  Py_ssize_t value = PyLong_AsSsize_t(object);
  if (value == -1 && PyErr_Occurred())
    throw Raised();
  return value;
}

Handle Handle::at(Py_ssize_t index) const {
  if (PyObject *item = PyTuple_GetItem(object, index))
    return item;
  throw Raised();
}

Handle Handle::find(Handle key) const {
  PyObject *value = PyDict_GetItemWithError(object, key);
  if (!value && PyErr_Occurred())
    throw Raised();
  return value;
}

Py_ssize_t Name::offsetIn(PyTypeObject *type) const {
  Py_INCREF(reinterpret_cast<PyObject *>(type)); // No other may get its address.
  for (auto *member = static_cast<PyMemberDef *>(PyType_GetSlot(type, Py_tp_members));
       member && member->name; ++member)
    if (member->type == T_OBJECT_EX && std::string_view(member->name) == text)
      return member->offset;
  return 0;
}

Object tupleOf(std::span<const Object> items) {
  Object made = Object::of(PyTuple_New(std::ssize(items)));
  for (Py_ssize_t index = 0; Object item : items)
    PyTuple_SetItem(made, index++, item.release());
  return made;
}

Object listOf(std::span<const Object> items) {
  Object made = Object::of(PyList_New(std::ssize(items)));
  for (Py_ssize_t index = 0; Object item : items)
    PyList_SetItem(made, index++, item.release());
  return made;
}

Objects itemsOf(Handle iterable) {
  Objects items;
  if (PyTuple_CheckExact(iterable) || PyList_CheckExact(iterable)) {
    auto at = PyTuple_CheckExact(iterable) ? PyTuple_GetItem : PyList_GetItem;
    items.resize(Py_SIZE(iterable));
    for (Py_ssize_t index = 0; Object &item : items)
      item = at(iterable, index++);
    return items;
  }
  Object iterator = Object::of(PyObject_GetIter(iterable));
  while (PyObject *item = PyIter_Next(iterator))
    items.push_back(Object::of(item));
  if (PyErr_Occurred())
    throw Raised();
  return items;
}

Object getThrough(Handle descriptor, Handle object) {
  auto get = reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(descriptor), Py_tp_descr_get));
  return Object::of(get(descriptor, object, nullptr));
}

void setThrough(Handle descriptor, Handle object, Handle value) {
  auto set = reinterpret_cast<descrsetfunc>(PyType_GetSlot(Py_TYPE(descriptor), Py_tp_descr_set));
  check(set(descriptor, object, value));
}

} // namespace acc::native
