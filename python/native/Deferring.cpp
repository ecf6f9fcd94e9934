#include "Deferring.h"

#include "Recycling.h"

namespace acc::native {
namespace {

/// Whether something is under way that looks at each node as it is made.
bool isObserved(bool saves) {
  return (PySet_Size(session().attr("engine"_s).attr("passes"_s)) > 0 &&
          threadState().attr("passes"_s).isTrue()) ||
         (saves && imported<"acc.script.autograd.saved:hooks_in_force">()(Py_False).isTrue()) ||
         imported<"torch:is_anomaly_enabled">()().isTrue() ||
         !imported<"torch._C:_is_fwd_grad_enabled">()().isTrue();
}

/// What `link_of` comes to for a leaf that is no view and was one when last used. Else null.
Object variableOfWeight(Handle tensor) {
  Object link = tensor.attr("link"_s);
  Cell &cell = cellOf(tensor);
  if (link.isNone() || !link.attr("is_leaf"_s).isTrue() || !cell.base.isNone() ||
      !getThrough(imported<"torch._C:TensorBase.grad_fn">(), tensor).isNone())
    return {};
  if (Object value = current(cell); value != link.attr("value"_s)) {
    Object variable = makeNode(imported<"acc.script.graph.nodes:VARIABLE">(), tuple(value),
                               Node::of(value).meta, true, Py_None);
    Node::of(variable).note = weakReference(tensor);
    link = blank(imported<"acc.script.autograd.tape:Link">());
    for (Name *absent : {&"function"_s, &"producer"_s, &"origin"_s})
      link.set(*absent, Py_None);
    link.set("value"_s, value);
    link.set("node"_s, variable);
    link.set("is_leaf"_s, Py_True);
    tensor.set("link"_s, link);
  }
  return link.attr("node"_s);
}

Object postponeWeight(Py_ssize_t place, Handle weight) {
  Object saved = blank(imported<"acc.script.autograd.saved:PostponedWeight">());
  saved.set("place"_s, integer(place));
  saved.set("holder"_s, weight);
  saved.set("version"_s, getThrough(imported<"torch._C:TensorBase._version">(), weight));
  saved.set("node"_s, cellOf(weight).node);
  return saved;
}

class Recorder {
public:
  Objects defer(Handle formula, const Objects &operands, Handle numbers, Handle target) {
    if (!target.isNone() && !tape.method("can_write"_s, target, listOf(operands)).isTrue())
      return {};
    Object signature = formula.attr("signature"_s);
    Objects inputs(signature.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      bool wants = signature.at(index).at(1).isTrue();
      inputs[index] =
          wants ? sourceOf(operands[index]) : detached(Node::of(nodeOf(operands[index])));
      if (!inputs[index])
        return {};
    }
    for (size_t index = 0; index < inputs.size(); ++index)
      noteIfLeaf(inputs[index], operands[index]);

    Object call = formula.attr("call"_s);
    Object whole;
    Objects results;
    if (call.attr("several"_s).isTrue()) {
      results = apply(call, tupleOf(inputs), true, numbers);
      ops.put(whole = Node::of(results.front()).input(0), formula);
      wrapSeveral(results, formula);
    } else {
      whole = makeNode(call, tupleOf(inputs), call.attr("results"_s).at(0), true, numbers);
      results = {target.isNone() ? resultOf(Node::of(whole), formula)
                                 : overwrite(target, Node::of(whole), formula)};
    }
    save(whole, formula, operands, results);
    return results;
  }

  Objects deferView(Handle view, Handle base) {
    Object source = sourceOf(base);
    if (!source)
      return {};
    noteIfLeaf(source, base);
    tape.attr("viewed"_s).add(source);
    Object call = view.attr("call"_s);
    Objects results = apply(call, tuple(source), true, Py_None);
    if (call.attr("several"_s).isTrue())
      ops.put(Node::of(results.front()).input(0), view);
    for (Py_ssize_t index = 0; Object &result : results) {
      ops.put(result, view);
      result = deferredTensor(tape, Node::of(result), base, view, index++);
    }
    return results;
  }

private:
  /// The node of an operand that needs a gradient, or null if no op on it can be deferred.
  Object sourceOf(Handle tensor) const {
    if (!isStandIn(tensor))
      return {};
    if (Object node = tensor.attr("deferred"_s); !node.isNone())
      return nodeOf(tensor) == node && !tape.attr("spent"_s).contains(node) ? node : Object();
    if (Object variable = variableOfWeight(tensor))
      return variable;
    Object link = imported<"acc.script.autograd.tape:link_of">()(tensor);
    return link.attr("is_leaf"_s).isTrue() ? link.attr("node"_s) : Object();
  }

  void noteIfLeaf(Handle node, Handle tensor) const {
    if (Node::of(node).call == imported<"acc.script.graph.nodes:VARIABLE">())
      tape.attr("leaves"_s).put(node, tensor);
  }

  Object resultOf(Node &node, Handle formula) const {
    ops.put(node, formula);
    return deferredTensor(tape, node, Py_None, Py_None, 0);
  }

  void wrapSeveral(Objects &nodes, Handle formula) const {
    Object differentiable = formula.attr("differentiable"_s);
    for (Py_ssize_t index = 0; Object &result : nodes) {
      Node &node = Node::of(result);
      node.differentiable = boolean(check(PySequence_Contains(differentiable, integer(index++))));
      result = node.isDifferentiable() ? resultOf(node, formula) : wrap(node, Py_None);
    }
  }

  /// The node has the gradient from now on.
  Object overwrite(Handle target, Node &node, Handle formula) const {
    ops.put(node, formula);
    assign(cellOf(target), node, /*buildsOnOld=*/true);
    target.set("deferred"_s, node);
    imported<"torch.autograd.graph:increment_version">()(target);
    return target;
  }

  void save(Handle node, Handle formula, const Objects &operands, const Objects &results) const {
    Object places = formula.attr("saved"_s);
    Objects postponed;
    for (Py_ssize_t place = 0; place < places.size(); ++place) {
      size_t index = places.at(place).at(0).integer();
      bool isOperand = index < operands.size();
      Handle tensor = isOperand ? operands[index] : results.at(index - operands.size());
      Object root = tensor;
      Object deferred = Py_None;
      if (isStandIn(tensor)) {
        for (Object base; !(base = root.attr("viewed"_s)).isNone();)
          root = base;
        deferred = root.attr("deferred"_s);
      }
      if (!deferred.isNone() && !tape.attr("detached"_s).contains(deferred)) {
        tape.attr("saved"_s).add(deferred);
        continue;
      }
      bool isLeaf =
          isOperand && deferred.isNone() && formula.attr("signature"_s).at(index).at(1).isTrue();
      if (isLeaf && cellOf(tensor).base.isNone()) {
        postponed.push_back(postponeWeight(place, tensor));
        continue;
      }
      postponed.push_back(imported<"acc.script.autograd.saved:Postponed">()(
          integer(place), tensor, places.at(place).at(1), root, boolean(isLeaf)));
    }
    if (!postponed.empty())
      tape.attr("postponed"_s).put(node, listOf(postponed));
  }

  Object tape = session().attr("deferred"_s);
  Object ops = tape.attr("ops"_s);
};

Object deferAsList(Handle formula, const Objects &operands, Handle numbers, Handle target) {
  return listOf(defer(formula, operands, numbers, target));
}

Object deferViewAsList(Handle view, Handle base) { return listOf(deferView(view, base)); }

Object behind(Handle tape, const Objects &nodes) {
  Object ops = tape.attr("ops"_s), freed = tape.attr("freed"_s);
  Object found = Object::of(PySet_New(listOf(nodes)));
  std::vector<Handle> stack(nodes.begin(), nodes.end());
  while (!stack.empty()) {
    Node &node = Node::of(stack.back());
    stack.pop_back();
    if (!ops.find(node) || freed.find(node))
      continue;
    for (Py_ssize_t index = 0; index < node.inputs.size(); ++index)
      if (Node &source = node.input(index); source.isDifferentiable() && !found.contains(source)) {
        found.add(source);
        stack.push_back(source);
      }
  }
  return found;
}

void spend(Handle tape, Handle reached, Handle leaves) {
  Object ops = tape.attr("ops"_s), spent = tape.attr("spent"_s), freed = tape.attr("freed"_s);
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t next = 0; PyDict_Next(ops, &next, &key, &value);) {
    Node &node = Node::of(key);
    Handle op = value;
    bool isReached = reached.contains(node);
    bool isSpent = isReached && op.hasType(imported<"acc.script.autograd.formulas:Formula">()) &&
                   op.attr("saves"_s).isTrue();
    for (Py_ssize_t index = 0; !isSpent && index < node.inputs.size(); ++index)
      isSpent = spent.contains(node.inputs.at(index));
    if (!isSpent)
      continue;
    spent.add(node);
    auto isResultOfReached = [&] {
      Object call = op.attr("call"_s);
      return call.attr("several"_s).isTrue() && node.call != call &&
             reached.contains(node.inputs.at(0));
    };
    if (isReached || isResultOfReached())
      freed.put(node, leaves);
  }
}

} // namespace

Objects defer(Handle formula, const Objects &operands, Handle numbers, Handle target) {
  return isObserved(formula.attr("saves"_s).isTrue())
             ? Objects()
             : Recorder().defer(formula, operands, numbers, target);
}

Objects deferView(Handle view, Handle base) {
  return isObserved(false) ? Objects() : Recorder().deferView(view, base);
}

void exportDeferring(const Exports &exports) {
  exports.add({function<deferAsList>("defer"), function<deferViewAsList>("defer_view"),
               function<behind>("behind"), function<spend>("spend")});
}

} // namespace acc::native
