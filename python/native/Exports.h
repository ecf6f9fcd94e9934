// Giving C++ functions and structs to Python. python/acc/script/native.pyi documents them.
#pragma once

#include "Objects.h"

#include <structmember.h>

namespace acc::native {

/// The boundary at which a C++ exception becomes Python's.
PyObject *guarded(auto work) {
  try {
    if constexpr (std::is_void_v<decltype(work())>)
      return work(), Py_NewRef(Py_None);
    else
      return Object(work()).release();
  } catch (const Raised &) {
    return nullptr;
  } catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
  }
}

template <typename Parameter>
decltype(auto) convert(Handle given) {
  using Plain = std::remove_cvref_t<Parameter>;
  if constexpr (std::is_same_v<Plain, bool>)
    return given.isTrue();
  else if constexpr (std::is_same_v<Plain, Py_ssize_t>)
    return given.integer();
  else if constexpr (std::is_same_v<Plain, Objects>)
    return itemsOf(given);
  else if constexpr (std::is_same_v<Plain, Handle>)
    return Handle(given);
  else
    return Plain::of(given);
}

/// Arguments are positional, and None where they are left out.
template <typename Result, typename... Parameters>
Result callWith(Result (*function)(Parameters...), auto argument, Py_ssize_t count) {
  if (std::cmp_greater(count, sizeof...(Parameters)))
    raise(PyExc_TypeError, "too many arguments");
  return [&]<size_t... Index>(std::index_sequence<Index...>) {
    return function(
        convert<Parameters>(std::cmp_less(Index, count) ? argument(Index) : Py_None)...);
  }(std::index_sequence_for<Parameters...>());
}

/// A method's first parameter is its object.
/// Python's tables take all kinds of function as this one, and cast them back by their flags.
PyCFunction asPlainFunction(auto *function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

template <auto Function, bool IsMethod = false>
PyMethodDef function(const char *name) {
  auto entry = [](PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    auto argument = [&](size_t index) {
      return IsMethod && index == 0 ? self : arguments[index - IsMethod];
    };
    return guarded([&] { return callWith(Function, argument, count + IsMethod); });
  };
  return {name, asPlainFunction(+entry), METH_FASTCALL};
}

template <auto Function>
PyMethodDef method(const char *name) {
  return function<Function, true>(name);
}

template <auto Function>
PyGetSetDef property(const char *name) {
  return {name, [](PyObject *self, void *) {
            return guarded([&] { return callWith(Function, [&](size_t) { return self; }, 1); });
          }};
}

struct Exports {
  template <typename Entry>
  using Table = std::vector<Entry>;

  void add(Table<PyMethodDef> functions) const;
  /// The type may be subclassed. Python frees, and its collector follows, the members that are
  /// objects.
  void addType(const char *name, size_t bytes, newfunc create, Table<PyMemberDef> members,
               Table<PyMethodDef> methods, Table<PyGetSetDef> properties, traverseproc traverse,
               inquiry clear, destructor destroy) const;

  Handle module;
};

/// The start of a struct that is a Python object. `Self::type()` is the class, written in Python,
/// that all instances have. Its fields, all `Object`s, begin with `Self::firstField()`.
template <typename Self>
struct Instance {
  PyObject header;
  PyObject *weakReferences;

  operator Handle() { return &header; }
  operator Object() { return &header; }
  explicit operator PyObject *() const { return const_cast<PyObject *>(&header); }

  static Self &of(Handle object) {
    if (!object.hasType(Self::type()))
      raise(PyExc_TypeError, "acc was given an object of its own of the wrong type");
    return *reinterpret_cast<Self *>(static_cast<PyObject *>(object));
  }

  /// With None in each field.
  static Object allocate() {
    Object made = blank(Self::type());
    std::ranges::fill(fieldsOf(made), Object(Py_None));
    return made;
  }

  /// `Make` is the constructor.
  template <auto Make>
  static void exportTo(const Exports &exports, const char *name, std::vector<PyMemberDef> members,
                       std::vector<PyMethodDef> methods, std::vector<PyGetSetDef> properties) {
    members.push_back(
        {"__weaklistoffset__", T_PYSSIZET, offsetof(Instance, weakReferences), READONLY});
    auto create = [](PyTypeObject *, PyObject *arguments, PyObject *keywords) {
      return guarded([&] {
        if (keywords)
          raise(PyExc_TypeError, "the arguments are positional");
        auto argument = [&](size_t index) { return PyTuple_GetItem(arguments, index); };
        return callWith(Make, argument, Handle(arguments).size());
      });
    };
    exports.addType(name, sizeof(Self), create, members, methods, properties, traverse, clear,
                    destroy);
  }

private:
  static std::span<Object> fieldsOf(PyObject *object) {
    auto *self = reinterpret_cast<Self *>(object);
    return {self->firstField(), reinterpret_cast<Object *>(self + 1)};
  }

  static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    for (PyObject *field : fieldsOf(self))
      Py_VISIT(field);
    return 0;
  }

  static int clear(PyObject *self) {
    std::ranges::fill(fieldsOf(self), Object());
    return 0;
  }

  static void destroy(PyObject *self) {
    PyObject_GC_UnTrack(self);
    if (reinterpret_cast<Instance *>(self)->weakReferences)
      PyObject_ClearWeakRefs(self);
    clear(self);
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_Del(self);
    Py_DECREF(type);
  }
};

#define ACC_MEMBER(Type, field, name)                                                              \
  PyMemberDef { name, T_OBJECT_EX, offsetof(Type, field) }

void exportNodes(const Exports &exports);
void exportCells(const Exports &exports);
void exportStandIns(const Exports &exports);
void exportDeferring(const Exports &exports);
void exportRecycling(const Exports &exports);
void exportMethods(const Exports &exports);
void exportShortcuts(const Exports &exports);
void exportPlans(const Exports &exports);

} // namespace acc::native
