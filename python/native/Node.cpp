#include "Node.h"

namespace acc::native {

Object makeNode(Handle call, Handle inputs, Handle meta, bool differentiable, Handle numbers) {
  static long long made = 0;
  Object object = Node::allocate();
  Node &node = Node::of(object);
  node.serial = made++;
  node.call = call;
  node.inputs = inputs;
  node.meta = meta;
  node.differentiable = boolean(differentiable);
  node.numbers = numbers.isNone() ? tuple() : Object(numbers);
  node.role = valueRole();
  node.name = ""_s;
  node.isFrozen = node.light = node.shared = Py_False;
  node.isCheckpointed = boolean(threadState().attr("checkpoint_depth"_s).isTrue());
  node.wantsFloat32 = threadState().attr("wants_float32"_s);
  return object;
}

Objects apply(Handle call, Handle inputs, bool differentiable, Handle numbers) {
  Object results = call.attr("results"_s);
  auto canDifferentiate = [&](Handle meta) {
    return differentiable && meta.attr("is_continuous"_s).isTrue();
  };
  if (!call.attr("several"_s).isTrue())
    return {makeNode(call, inputs, results.at(0), canDifferentiate(results.at(0)), numbers)};
  Object whole = tuple(
      makeNode(call, inputs, imported<"acc.script.graph.nodes:SCALAR">(), differentiable, numbers));
  Objects nodes;
  nodes.reserve(results.size());
  for (Py_ssize_t index = 0; index < results.size(); ++index)
    nodes.push_back(makeNode(imported<"acc.script.graph.nodes:item">()(integer(index)), whole,
                             results.at(index), canDifferentiate(results.at(index)), Py_None));
  return nodes;
}

Object detached(Node &node) {
  if (!node.isDifferentiable())
    return node;
  return makeNode(imported<"acc.script.graph.nodes:DETACH">(), tuple(node), node.meta, false,
                  Py_None);
}

static Handle isPending(Node &node) { return boolean(node.isPending()); }

static void forgetHistory(Node &node) {
  node.call = Py_None;
  node.inputs = tuple();
}

static Object applyAsList(Handle call, Handle inputs, bool differentiable, Handle numbers) {
  return listOf(apply(call, inputs, differentiable, numbers));
}

void exportNodes(const Exports &exports) {
  Node::exportTo<makeNode>(exports, "acc.script.native.NodeFields",
                           {{"serial", T_LONGLONG, offsetof(Node, serial), READONLY},
                            ACC_MEMBER(Node, call, "call"),
                            ACC_MEMBER(Node, inputs, "inputs"),
                            ACC_MEMBER(Node, meta, "meta"),
                            ACC_MEMBER(Node, differentiable, "differentiable"),
                            ACC_MEMBER(Node, numbers, "numbers"),
                            ACC_MEMBER(Node, host, "host"),
                            ACC_MEMBER(Node, remote, "remote"),
                            ACC_MEMBER(Node, role, "role"),
                            ACC_MEMBER(Node, name, "name"),
                            ACC_MEMBER(Node, isFrozen, "is_frozen"),
                            ACC_MEMBER(Node, isCheckpointed, "is_checkpointed"),
                            ACC_MEMBER(Node, wantsFloat32, "wants_float32"),
                            ACC_MEMBER(Node, light, "light"),
                            ACC_MEMBER(Node, replaces, "replaces"),
                            ACC_MEMBER(Node, shared, "shared"),
                            ACC_MEMBER(Node, note, "note")},
                           {method<forgetHistory>("forget_history")},
                           {property<isPending>("pending")});
  exports.add({function<applyAsList>("apply"), function<detached>("detached")});
}

} // namespace acc::native
