// Python's objects in C++. Only the stable ABI is used, and PyTorch is called as Python calls it,
// so one build serves every release of both.
#pragma once

#include <Python.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

namespace acc::native {

/// Python's error indicator holds the exception.
struct Raised {};

[[noreturn]] void raise(PyObject *kind, const char *message);

inline int check(int status) {
  if (status < 0)
    throw Raised();
  return status;
}

class Object;
class Name;

/// A reference that something else owns. All objects but `Object`'s null are valid.
class Handle {
public:
  Handle(PyObject *object = nullptr) : object(object) {}
  operator PyObject *() const { return object; }

  bool isNone() const { return object == Py_None; }
  bool isTrue() const {
    return object == Py_True || (object != Py_False && !isNone() && check(PyObject_IsTrue(object)));
  }
  /// Exactly, and not as a subclass.
  bool hasType(Handle type) const {
    return Handle(reinterpret_cast<PyObject *>(Py_TYPE(object))) == type;
  }
  bool isInstance(Handle type) const;
  Py_ssize_t integer() const;

  Object attr(Name &name) const;
  void set(Name &name, Handle value) const;
  template <typename... Arguments>
  Object operator()(const Arguments &...arguments) const;
  template <typename... Arguments>
  Object method(Handle name, const Arguments &...arguments) const;

  // Of a tuple.
  Py_ssize_t size() const { return check(static_cast<int>(PyTuple_Size(object))); }
  Handle at(Py_ssize_t index) const;
  // Of a list.
  void append(Handle item) const { check(PyList_Append(object, item)); }
  // Of a set.
  bool contains(Handle item) const { return check(PySet_Contains(object, item)); }
  void add(Handle item) const { check(PySet_Add(object, item)); }
  // Of a dict. `find` gives null for a key that is absent.
  Handle find(Handle key) const;
  void put(Handle key, Handle value) const { check(PyDict_SetItem(object, key, value)); }

protected:
  PyObject *object;
};

/// An owned reference. It has a pointer's layout, so that Python can read it as a member.
class Object : public Handle {
public:
  Object() = default;
  Object(Handle borrowed) : Handle(borrowed) { Py_XINCREF(object); }
  Object(PyObject *borrowed) : Object(Handle(borrowed)) {}
  Object(const Object &other) : Object(other.object) {}
  Object(Object &&other) noexcept : Handle(other.release()) {}
  Object &operator=(Object other) noexcept {
    std::swap(object, other.object);
    return *this;
  }
  ~Object() { Py_XDECREF(object); }

  /// Takes over what a function of Python's has returned.
  static Object of(PyObject *result) {
    if (!result)
      throw Raised();
    Object owned;
    owned.object = result;
    return owned;
  }
  PyObject *release() { return std::exchange(object, nullptr); }
};

/// Python's is quicker than the C library's for the few bytes of an op's lists.
template <typename T>
struct Allocator {
  using value_type = T; // NOLINT(readability-identifier-naming)
  Allocator() = default;
  template <typename Other>
  Allocator(Allocator<Other>) {}
  bool operator==(const Allocator &) const = default;

  T *allocate(size_t count) {
    if (void *memory = PyMem_Malloc(count * sizeof(T)))
      return static_cast<T *>(memory);
    throw std::bad_alloc();
  }
  void deallocate(T *memory, size_t) { PyMem_Free(memory); }
};

using Objects = std::vector<Object, Allocator<Object>>;

/// An interned string. It remembers where the classes that list it in `__slots__` keep its value.
class Name : public Handle {
public:
  explicit Name(const char *text) : Handle(PyUnicode_InternFromString(text)), text(text) {}

  /// Null unless the object's own class has such a slot.
  Object *slotIn(PyObject *owner) {
    for (auto &[type, offset] : classes) {
      if (!type)
        offset = offsetIn(type = Py_TYPE(owner));
      if (type == Py_TYPE(owner))
        return offset ? reinterpret_cast<Object *>(reinterpret_cast<char *>(owner) + offset)
                      : nullptr;
    }
    return nullptr;
  }

private:
  Py_ssize_t offsetIn(PyTypeObject *type) const;

  const char *text;
  std::array<std::pair<PyTypeObject *, Py_ssize_t>, 4> classes{};
};

inline Handle boolean(bool value) { return value ? Py_True : Py_False; }
inline Object integer(Py_ssize_t value) { return Object::of(PyLong_FromSsize_t(value)); }
inline Object weakReference(Handle to) { return Object::of(PyWeakref_NewRef(to, nullptr)); }
Object tupleOf(std::span<const Object> items);
Object listOf(std::span<const Object> items);
Objects itemsOf(Handle iterable);
/// An attribute by its descriptor, past those of the object's own class.
Object getThrough(Handle descriptor, Handle object);
void setThrough(Handle descriptor, Handle object, Handle value);

template <typename... Items>
Object tuple(const Items &...items) {
  return Object::of(PyTuple_Pack(sizeof...(items), static_cast<PyObject *>(items)...));
}

inline bool Handle::isInstance(Handle type) const {
  return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject *>(type.object));
}

inline Object Handle::attr(Name &name) const {
  Object *slot = name.slotIn(object);
  return slot && *slot ? *slot : Object::of(PyObject_GetAttr(object, name));
}

inline void Handle::set(Name &name, Handle value) const {
  if (Object *slot = name.slotIn(object))
    *slot = value;
  else
    check(PyObject_SetAttr(object, name, value));
}

/// An instance whose slots are still to be set.
inline Object blank(Handle type) {
  return Object::of(
      PyType_GenericAlloc(reinterpret_cast<PyTypeObject *>(static_cast<PyObject *>(type)), 0));
}

template <typename... Arguments>
Object Handle::operator()(const Arguments &...arguments) const {
  if (sizeof...(arguments) == 0)
    return Object::of(PyObject_CallNoArgs(object));
  return Object::of(
      PyObject_CallFunctionObjArgs(object, static_cast<PyObject *>(arguments)..., nullptr));
}

template <typename... Arguments>
Object Handle::method(Handle name, const Arguments &...arguments) const {
  return Object::of(
      PyObject_CallMethodObjArgs(object, name, static_cast<PyObject *>(arguments)..., nullptr));
}

//===--- Names --------------------------------------------------------------------------------===//

template <size_t Size>
struct Literal {
  constexpr Literal(const char (&given)[Size]) { std::copy_n(given, Size, text); }
  char text[Size]{};
};

template <Literal Text>
Name &operator""_s() {
  static Name name(Text.text);
  return name;
}

/// Resolves "module:attribute", once. It is not a static's initialiser, whose lock another thread
/// could wait for while it holds the interpreter's.
template <Literal Path>
Handle imported() {
  static PyObject *found = nullptr;
  if (!found)
    found = Object::of(PyImport_ImportModule("pkgutil"))
                .method("resolve_name"_s, operator""_s < Path>())
        .release();
  return found;
}

inline Handle session() { return imported<"acc.script.session:SESSION">(); }

/// Runs the work between two calls. The second is made whatever happens, and must not fail.
auto between(Handle enter, Handle leave, Handle arguments, auto work) {
  struct Entered {
    ~Entered() {
      PyObject *kind = nullptr, *value = nullptr, *traceback = nullptr;
      PyErr_Fetch(&kind, &value, &traceback);
      Py_XDECREF(PyObject_Call(leave, arguments, nullptr));
      PyErr_Restore(kind, value, traceback);
    }
    Handle leave, arguments;
  };
  enter();
  Entered entered{leave, arguments};
  return work();
}

} // namespace acc::native
