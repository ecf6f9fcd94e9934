// Finding and taking the shortcuts that acc/script/graph/shortcuts.py learns.
#include "Deferring.h"

namespace acc::native {
namespace {

bool isGradEnabled() { return imported<"torch:is_grad_enabled">()().isTrue(); }
bool isDeferred(Handle standIn) { return !standIn.attr("deferred"_s).isNone(); }

/// A transform or a dispatch mode needs the ops that autograd makes, and calls from below it.
bool isLeftToPyTorch() {
  if (imported<"torch._C:_are_functorch_transforms_active">()().isTrue() ||
      imported<"torch.autograd:forward_ad">().attr("_current_level"_s).integer() >= 0 ||
      imported<"torch._C:_len_torch_dispatch_stack">()().isTrue())
    return true;
  Handle autograd = imported<"torch._C:DispatchKey.AutogradFunctionality">();
  return imported<"torch._C:_dispatch_tls_is_dispatch_key_excluded">()(autograd).isTrue() &&
         !imported<"torch:is_inference_mode_enabled">()().isTrue();
}

/// Within a model, or on the way to a loss, no call is bookkeeping for the host.
bool isPartOfModel(Handle engine, Handle args) {
  if (engine.attr("depth"_s).integer() > engine.attr("updates"_s).integer())
    return true;
  return args.size() > 0 && isStandIn(args.at(0)) && isDeferred(args.at(0)) &&
         !session().attr("deferred"_s).attr("spent"_s).contains(args.at(0).attr("deferred"_s)) &&
         isGradEnabled();
}

/// All that decides which ops a call comes to.
class Key {
public:
  explicit Key(Handle function) {
    parts.reserve(24);
    tensors.reserve(8);
    bool narrows = imported<"torch._C:_is_any_autocast_enabled">()().isTrue() &&
                   imported<"torch:is_autocast_enabled">()("cpu"_s).isTrue();
    parts.emplace_back(function);
    parts.emplace_back(boolean(isTaped));
    parts.push_back(narrows ? imported<"torch:get_autocast_dtype">()("cpu"_s) : Object(Py_None));
    parts.push_back(imported<"torch:get_default_dtype">()());
  }

  /// False if one of the arguments rules a shortcut out.
  bool addCall(Handle args, Handle kwargs) {
    if (!addAll(args))
      return false;
    PyObject *name = nullptr, *value = nullptr;
    for (Py_ssize_t next = 0; !kwargs.isNone() && PyDict_Next(kwargs, &next, &name, &value);)
      if (parts.emplace_back(name); !add(value))
        return false;
    return true;
  }

  Objects parts, tensors;
  bool isTaped = isGradEnabled();

private:
  bool addAll(Handle tuple) {
    parts.push_back(integer(tuple.size()));
    for (Py_ssize_t index = 0; index < tuple.size(); ++index)
      if (!add(tuple.at(index)))
        return false;
    return true;
  }

  bool add(Handle value) {
    Handle kind = reinterpret_cast<PyObject *>(Py_TYPE(value));
    if (kind == standInType()) {
      tensors.emplace_back(value);
      parts.push_back(cellOf(value).meta);
      parts.emplace_back(
          boolean(isDeferred(value) ||
                  imported<"acc.script.autograd.tape:shows_gradient">()(value).isTrue()));
      return true;
    }
    parts.emplace_back(kind);
    if (imported<"acc.script.graph.shortcuts:SIMPLE">().contains(kind))
      return parts.emplace_back(value), true;
    if (PyTuple_CheckExact(value) || kind == imported<"torch:Size">())
      return addAll(value);
    if (PyList_CheckExact(value))
      return addAll(Object::of(PyList_AsTuple(value)));
    if (PySlice_Check(value))
      return add(value.attr("start"_s)) && add(value.attr("stop"_s)) && add(value.attr("step"_s));
    if (kind != imported<"torch:Tensor">())
      return false;
    tensors.emplace_back(value);
    return !parts.emplace_back(imported<"acc.script.graph.shortcuts:meta_of_data">()(value))
                .isNone();
  }
};

Object takeView(Handle view, Handle base, bool isTaped) {
  Objects views = isTaped && isDeferred(base) ? deferView(view, base) : Objects();
  return views.empty() ? imported<"acc.script.graph.viewing:make_view">()(base, view)
                       : views.front();
}

Object takeStep(Handle step, const Objects &tensors, bool isTaped) {
  Object places = step.attr("operands"_s), op = step.attr("op"_s);
  if (op.hasType(imported<"acc.script.tensor.dispatch:View">()))
    return takeView(op, tensors.at(places.at(0).integer()), isTaped);
  Objects operands(places.size());
  for (Py_ssize_t index = 0; Object &operand : operands)
    operand = tensors.at(places.at(index++).integer());
  Object numbers = step.attr("numbers"_s);
  if (op.hasType(imported<"acc.script.graph.nodes:Call">())) {
    std::ranges::transform(operands, operands.begin(), nodeOf);
    return wrap(Node::of(apply(op, tupleOf(operands), false, numbers).front()), Py_None);
  }
  if (Objects results = defer(op, operands, numbers, Py_None); !results.empty())
    return results.front();
  return itemsOf(
             imported<"acc.script.graph.recording:record_taped">()(op, listOf(operands), numbers))
      .at(0);
}

Object take(Handle shortcut, Objects tensors, bool isTaped) {
  return with(session().attr("engine"_s).attr("lock"_s), [&] {
    Object steps = shortcut.attr("steps"_s);
    for (Py_ssize_t index = 0; index < steps.size(); ++index)
      tensors.push_back(takeStep(steps.at(index), tensors, isTaped));
    return tensors.at(shortcut.attr("result"_s).integer());
  });
}

/// Which of two equal tensors is which operand holds only for calls that repeat it alike.
void addRepetitions(Key &key) {
  for (auto tensor = key.tensors.begin(); tensor != key.tensors.end(); ++tensor)
    if (auto first = std::find(key.tensors.begin(), tensor, Handle(*tensor)); first != tensor)
      key.parts.push_back(
          tuple(integer(first - key.tensors.begin()), integer(tensor - key.tensors.begin())));
}

Object intercept(Handle function, Handle args, Handle kwargs) {
  auto keywords = [&] { return kwargs.isNone() ? Object::of(PyDict_New()) : Object(kwargs); };
  if (session().attr("activation"_s).isNone())
    return imported<"acc.script.integrations.interception:without_ranks">()(function, args,
                                                                            keywords());
  return with(imported<"torch._C:DisableTorchFunction">()(), [&] {
    auto byLongWay = [&](bool isLeft) {
      return imported<"acc.script.integrations.interception:by_long_way">()(
          function, args, keywords(), boolean(isLeft));
    };
    if (isLeftToPyTorch())
      return byLongWay(true);
    if (!isPartOfModel(session().attr("engine"_s), args))
      return byLongWay(false);
    Key key(function);
    if (!key.addCall(args, kwargs))
      return byLongWay(false);
    addRepetitions(key);
    Object parts = tupleOf(key.parts);
    Object shortcut = session().attr("shortcuts"_s).find(parts);
    if (!shortcut)
      return imported<"acc.script.integrations.interception:learn">()(parts, listOf(key.tensors),
                                                                      function, args, keywords());
    return shortcut.isNone() ? byLongWay(false)
                             : take(shortcut, std::move(key.tensors), key.isTaped);
  });
}

Object interceptAny(Handle function, Handle args, Handle kwargs) {
  return intercept(function, Object::of(PySequence_Tuple(args)), kwargs);
}

Object torchFunction(Handle mode, Handle function, Handle types, Handle args, Handle kwargs) {
  if (PyTuple_Check(types) && types.size() == 1 && types.at(0) == standInType())
    return interceptAny(function, args, kwargs);
  return mode.method("on_mixed_call"_s, function, types, args.isNone() ? tuple() : Object(args),
                     kwargs.isNone() ? Object::of(PyDict_New()) : Object(kwargs));
}

} // namespace

void exportShortcuts(const Exports &exports) {
  exports.addType("acc.script.native.Interceptor", sizeof(PyObject), nullptr, {},
                  {method<torchFunction>("__torch_function__")}, {}, nullptr, nullptr, nullptr);
  exports.add({function<interceptAny>("intercept")});
}

} // namespace acc::native
