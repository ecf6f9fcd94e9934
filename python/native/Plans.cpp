// The walks over a step's whole graph that each flush takes.
#include "Cell.h"

namespace acc::native {
namespace {

Object ancestors(const Objects &roots, Handle follows) {
  Object found = Object::of(PySet_New(listOf(roots)));
  Objects stack = itemsOf(found);
  while (!stack.empty()) {
    Object node = std::move(stack.back());
    stack.pop_back();
    if (!follows.isNone() && !follows(node).isTrue())
      continue;
    Handle inputs = Node::of(node).inputs;
    for (Py_ssize_t index = 0; index < inputs.size(); ++index)
      if (Handle input = inputs.at(index); !found.contains(input)) {
        found.add(input);
        stack.emplace_back(input);
      }
  }
  return found;
}

Object findComputed(const Objects &wanted) {
  Object found = Object::of(PySet_New(nullptr));
  std::vector<Handle> stack(wanted.begin(), wanted.end());
  bool trains = false;
  while (!stack.empty()) {
    Node &node = Node::of(stack.back());
    stack.pop_back();
    if (found.contains(node))
      continue;
    if (node.call.isNone())
      imported<"acc.script.graph.plan:refuse_lost">()(node);
    found.add(node);
    for (Py_ssize_t index = 0; index < node.inputs.size(); ++index)
      if (Node &input = node.input(index); input.isPending())
        stack.push_back(input);
    if (node.call.attr("op"_s) == imported<"acc.script.graph.nodes:BACKWARD">()) {
      trains = true;
      for (Handle ofForward : itemsOf(node.note))
        stack.push_back(ofForward);
    }
  }
  return tuple(found, boolean(trains));
}

/// Fills the plan's `nodes`, `positions`, `parts`, `numbered` and `has_checkpoints`.
void layOut(Handle plan) {
  Objects computed = itemsOf(plan.attr("computed"_s));
  std::vector<std::pair<long long, Node *>> ordered;
  ordered.reserve(computed.size());
  for (Handle node : computed)
    ordered.emplace_back(Node::of(node).serial, &Node::of(node));
  std::ranges::sort(ordered);

  Object nodes = plan.attr("nodes"_s), positions = plan.attr("positions"_s);
  Object parts = plan.attr("parts"_s), numbered = plan.attr("numbered"_s);
  auto place = [&](Handle node, Handle part) {
    Object position = integer(PyList_Size(nodes));
    positions.put(node, position);
    nodes.append(node);
    parts.append(part);
    return position;
  };
  Objects part;
  for (auto [serial, node] : ordered) {
    Object inputs = node->remote.isNone() ? node->inputs : plan.method("inputs_of_placed"_s, *node);
    part.assign({node->call, node->differentiable, node->wantsFloat32});
    for (Py_ssize_t index = 0; index < inputs.size(); ++index) {
      Handle source = inputs.at(index);
      Object position = positions.find(source);
      part.push_back(
          position ? position
                   : place(source, imported<"acc.script.graph.plan:describe_source">()(source)));
    }
    place(*node, tupleOf(part));
    if (node->numbers.isTrue())
      numbered.append(*node);
    if (node->isCheckpointed.isTrue())
      plan.set("has_checkpoints"_s, Py_True);
  }
}

} // namespace

void exportPlans(const Exports &exports) {
  exports.add({function<ancestors>("ancestors"), function<findComputed>("find_computed"),
               function<layOut>("lay_out")});
}

} // namespace acc::native
