// A stand-in's commonest methods look for their shortcut themselves. PyTorch would first parse the
// arguments and search them for overrides, which takes as long as the shortcut does.
#include "Shortcuts.h"
#include "StandIn.h"

namespace acc::native {
namespace {

/// Whether PyTorch would hand a call on stand-ins to acc, and to nothing before that.
bool comesStraightHere() {
  return imported<"torch._C:_is_torch_function_enabled">()().isTrue() &&
         imported<"torch._C:_len_torch_function_stack">()().integer() == 1 &&
         imported<"torch._C:_get_function_stack_at">()(integer(0))
             .hasType(imported<"acc.script.integrations.interception:Watch">());
}

/// `Shown` is the method that PyTorch shows to an override when `Name` is called.
template <Literal Name, Literal Shown = Name>
struct Method {
  static Object call(Handle self, Handle rest, Handle kwargs) {
    // The script may have replaced it.
    if (imported<"torch:Tensor">().attr(operator""_s < Name>()) == original && comesStraightHere())
      if (Object result = byKnownShortcut(shown, Object::of(PySequence_Concat(tuple(self), rest)),
                                          kwargs ? kwargs : Handle(Py_None)))
        return result;
    Object inherited = imported<"builtins:super">()(standInType(), self);
    return Object::of(PyObject_Call(inherited.attr(operator""_s < Name>()), rest, kwargs));
  }

  static void addTo(Handle type) {
    original = imported<"torch:Tensor">().attr(operator""_s < Name>()).release();
    shown = imported<"torch:Tensor">().attr(operator""_s < Shown>()).release();
    auto entry = [](PyObject *self, PyObject *rest, PyObject *kwargs) {
      return guarded([&] { return call(self, rest, kwargs); });
    };
    static PyMethodDef definition{Name.text, asPlainFunction(+entry), METH_VARARGS | METH_KEYWORDS};
    auto *owner = reinterpret_cast<PyTypeObject *>(static_cast<PyObject *>(type));
    type.set(operator""_s < Name>(), Object::of(PyDescr_NewMethod(owner, &definition)));
  }

  static inline Handle original, shown;
};

template <Literal... Names>
void addEach(Handle type) {
  (Method<Names>::addTo(type), ...);
}

/// None is reflected, since Python would then prefer it to the method of an ordinary tensor.
void addDirectMethods(Handle type) {
  addEach<"__getitem__", "__pow__", "argmax", "contiguous", "expand", "flatten", "float",
          "log_softmax", "masked_fill", "mean", "permute", "pow", "reshape", "softmax", "squeeze",
          "sum", "to", "transpose", "type_as", "unsqueeze", "view">(type);
  Method<"__add__", "add">::addTo(type);
  Method<"__matmul__", "matmul">::addTo(type);
  Method<"__mul__", "mul">::addTo(type);
  Method<"__neg__", "neg">::addTo(type);
  Method<"__sub__", "sub">::addTo(type);
  Method<"__truediv__", "div">::addTo(type);
}

} // namespace

void exportMethods(const Exports &exports) {
  exports.add({function<addDirectMethods>("add_direct_methods")});
}

} // namespace acc::native
