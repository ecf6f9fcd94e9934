#include "Shortcuts.h"

#include "Deferring.h"
#include "Recycling.h"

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
  }

  /// False if one of the arguments rules a shortcut out.
  bool addCall(Handle args, Handle kwargs) {
    if (!addAll(args))
      return false;
    PyObject *name = nullptr, *value = nullptr;
    for (Py_ssize_t next = 0; !kwargs.isNone() && PyDict_Next(kwargs, &next, &name, &value);)
      if (parts.emplace_back(name); !add(value))
        return false;
    addRepetitions();
    if (!isAllContinuous)
      parts.push_back(imported<"torch:get_default_dtype">()());
    return true;
  }

  Objects parts, tensors;
  bool isTaped = isGradEnabled();

private:
  /// Which of two equal tensors is which operand holds only for calls that repeat it alike.
  void addRepetitions() {
    for (auto tensor = tensors.begin(); tensor != tensors.end(); ++tensor)
      if (auto first = std::find(tensors.begin(), tensor, Handle(*tensor)); first != tensor)
        parts.push_back(tuple(integer(first - tensors.begin()), integer(tensor - tensors.begin())));
  }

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
      isAllContinuous &= parts.emplace_back(cellOf(value).meta).attr("is_continuous"_s).isTrue();
      parts.emplace_back(boolean(isDeferred(value) || showsGradient(value)));
      return true;
    }
    parts.emplace_back(kind);
    if (PyLong_CheckExact(value))
      return parts.emplace_back(value), true;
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
    isAllContinuous = false;
    tensors.emplace_back(value);
    return !parts.emplace_back(imported<"acc.script.graph.shortcuts:meta_of_data">()(value))
                .isNone();
  }

  /// The default type matters only where integers become fractions.
  bool isAllContinuous = true;
};

/// Not if PyTorch's engine or an autograd.Function may take it over, and not in inference mode.
bool canStayUnseen() {
  return imported<"torch._C:_is_fwd_grad_enabled">()().isTrue() &&
         PySet_Size(session().attr("engine"_s).attr("passes"_s)) == 0;
}

Object takeView(Handle view, Handle base, bool isTaped) {
  if (isDeferred(base)) {
    if (Objects views = isTaped ? deferView(view, base) : Objects(); !views.empty())
      return views.front();
  } else if (!showsGradient(base) && canStayUnseen() && !base.method("is_inference"_s).isTrue()) {
    Objects nodes = apply(view.attr("call"_s), tuple(nodeOf(base)), false, Py_None);
    return unseenTensor(Node::of(nodes.front()), base, view, isTaped);
  }
  reveal();
  return imported<"acc.script.graph.viewing:make_view">()(base, view);
}

Object takeViews(Handle view, Handle base, bool isTaped) {
  Objects views = isTaped && isDeferred(base) ? deferView(view, base) : Objects();
  if (views.empty()) {
    reveal();
    views = itemsOf(imported<"acc.script.graph.viewing:make_view">()(base, view));
  }
  return tupleOf(views);
}

Object takeStep(Handle step, const Objects &tensors, bool isTaped) {
  Object places = step.attr("operands"_s), op = step.attr("op"_s);
  if (op.hasType(imported<"acc.script.tensor.dispatch:View">()))
    return takeView(op, tensors.at(places.at(0).integer()), isTaped);
  Objects operands(places.size());
  for (Py_ssize_t index = 0; Object &operand : operands)
    operand = tensors.at(places.at(index++).integer());
  Object numbers = step.attr("numbers"_s);
  if (numbers.isNone())
    numbers = imported<"acc.script.graph.recording:draw_numbers">()();
  if (op.hasType(imported<"acc.script.graph.nodes:Call">())) {
    std::ranges::transform(operands, operands.begin(), nodeOf);
    Object node = apply(op, tupleOf(operands), false, numbers).front();
    return canStayUnseen() ? unseenTensor(Node::of(node), Py_None, Py_None, isTaped)
                           : wrap(Node::of(node), Py_None);
  }
  if (Objects results = defer(op, operands, numbers, Py_None); !results.empty())
    return results.front();
  reveal();
  return itemsOf(
             imported<"acc.script.graph.recording:record_taped">()(op, listOf(operands), numbers))
      .at(0);
}

Object take(Handle shortcut, Objects tensors, bool isTaped) {
  Object steps = shortcut.attr("steps"_s), engine = session().attr("engine"_s);
  if (steps.size() == 0)
    return tensors.at(shortcut.attr("result"_s).integer());
  return between(engine.attr("acquire"_s), engine.attr("release"_s), tuple(), [&] {
    if (Handle first = steps.at(0); shortcut.attr("result"_s).isNone())
      return takeViews(first.attr("op"_s), tensors.at(first.attr("operands"_s).at(0).integer()),
                       isTaped);
    for (Py_ssize_t index = 0; index < steps.size(); ++index)
      tensors.push_back(takeStep(steps.at(index), tensors, isTaped));
    return tensors.at(shortcut.attr("result"_s).integer());
  });
}

Object intercept(Handle function, Handle args, Handle kwargs) {
  auto keywords = [&] { return kwargs.isNone() ? Object::of(PyDict_New()) : Object(kwargs); };
  if (session().attr("activation"_s).isNone())
    return imported<"acc.script.integrations.interception:without_ranks">()(function, args,
                                                                            keywords());
  return withoutOverrides([&] {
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

Object byKnownShortcut(Handle function, Handle args, Handle kwargs) {
  if (session().attr("activation"_s).isNone())
    return {};
  return withoutOverrides([&]() -> Object {
    if (!isPartOfModel(session().attr("engine"_s), args) || isLeftToPyTorch())
      return {};
    Key key(function);
    Object shortcut = key.addCall(args, kwargs)
                          ? session().attr("shortcuts"_s).find(tupleOf(key.parts))
                          : Handle();
    return shortcut && !shortcut.isNone() ? take(shortcut, std::move(key.tensors), key.isTaped)
                                          : Object();
  });
}

void exportShortcuts(const Exports &exports) {
  exports.addType("acc.script.native.Interceptor", sizeof(PyObject), nullptr, {},
                  {method<torchFunction>("__torch_function__")}, {}, nullptr, nullptr, nullptr);
  exports.add({function<interceptAny>("intercept")});
}

} // namespace acc::native
