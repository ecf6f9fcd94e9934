#include "Exports.h"

namespace acc::native {

/// Python refers to a table for as long as it runs, and finds its end by an empty entry.
template <typename Entry>
static Entry *keepForever(std::vector<Entry> table) {
  table.emplace_back();
  return (new std::vector(std::move(table)))->data();
}

void Exports::add(Table<PyMethodDef> functions) const {
  check(PyModule_AddFunctions(module, keepForever(std::move(functions))));
}

void Exports::addType(const char *name, size_t bytes, newfunc create, Table<PyMemberDef> members,
                      Table<PyMethodDef> methods, Table<PyGetSetDef> properties,
                      traverseproc traverse, inquiry clear, destructor destroy) const {
  std::vector<PyType_Slot> slots{{Py_tp_members, keepForever(std::move(members))},
                                 {Py_tp_methods, keepForever(std::move(methods))},
                                 {Py_tp_getset, keepForever(std::move(properties))}};
  unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE;
  if (create) {
    flags |= Py_TPFLAGS_HAVE_GC;
    slots.insert(slots.end(), {{Py_tp_new, reinterpret_cast<void *>(create)},
                               {Py_tp_traverse, reinterpret_cast<void *>(traverse)},
                               {Py_tp_clear, reinterpret_cast<void *>(clear)},
                               {Py_tp_dealloc, reinterpret_cast<void *>(destroy)}});
  }
  slots.emplace_back();
  PyType_Spec spec{name, static_cast<int>(bytes), 0, flags, slots.data()};
  Object type = Object::of(PyType_FromSpec(&spec));
  check(PyModule_AddType(module, reinterpret_cast<PyTypeObject *>(static_cast<PyObject *>(type))));
}

} // namespace acc::native

PyMODINIT_FUNC PyInit_native() { // NOLINT(readability-identifier-naming): Python looks for it.
  using namespace acc::native;
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "acc.script.native", nullptr, -1};
  return guarded([] {
    Object module = Object::of(PyModule_Create(&definition));
    for (auto exportPart : {exportNodes, exportCells, exportStandIns, exportDeferring,
                            exportRecycling, exportMethods, exportShortcuts, exportPlans})
      exportPart({module});
    return module;
  });
}
