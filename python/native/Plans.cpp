// The walks over a step's whole graph that each flush takes.
#include "Cell.h"

namespace acc::native {
namespace {

long long walks = 0;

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
  long long walk = ++walks;
  while (!stack.empty()) {
    Node &node = Node::of(stack.back());
    stack.pop_back();
    if (std::exchange(node.walk, walk) == walk)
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

Object labelOf(Node &source) {
  bool isLabelled = source.remote.hasType(imported<"acc.script.client.devices:Resident">()) &&
                    source.remote.attr("labelled"_s) == source.meta;
  return isLabelled ? source.remote.attr("label"_s)
                    : imported<"acc.script.graph.plan:describe_source">()(source);
}

/// Fills the plan's `nodes`, `positions`, `labels`, `wiring`, `numbered` and `has_checkpoints`.
void layOut(Handle plan) {
  Objects computed = itemsOf(plan.attr("computed"_s));
  std::vector<std::pair<long long, Node *>> ordered;
  ordered.reserve(computed.size());
  for (Handle node : computed)
    ordered.emplace_back(Node::of(node).serial, &Node::of(node));
  std::ranges::sort(ordered);

  Object positions = plan.attr("positions"_s), numbered = plan.attr("numbered"_s);
  Objects nodes, labels;
  std::vector<int32_t> wiring;
  long long walk = ++walks;
  auto place = [&](Handle node, Handle label) {
    Node::of(node).walk = walk;
    Node::of(node).position = std::ssize(nodes);
    positions.put(node, integer(std::ssize(nodes)));
    nodes.emplace_back(node);
    labels.emplace_back(label);
  };
  for (auto [serial, node] : ordered) {
    Object inputs = node->remote.isNone() ? node->inputs : plan.method("inputs_of_placed"_s, *node);
    for (Py_ssize_t index = 0, count = inputs.size(); index < count; ++index) {
      Node &source = Node::of(inputs.at(index));
      if (source.walk != walk)
        place(source, labelOf(source));
      wiring.push_back(static_cast<int32_t>(source.position));
    }
    // Negative, which ends the node's operands.
    wiring.push_back(~(node->isDifferentiable() + 2 * node->wantsFloat32.isTrue()));
    place(*node, node->call);
    if (node->numbers.size() > 0)
      numbered.append(*node);
    if (node->isCheckpointed.isTrue())
      plan.set("has_checkpoints"_s, Py_True);
  }
  plan.set("nodes"_s, listOf(nodes));
  plan.set("labels"_s, tupleOf(labels));
  plan.set("wiring"_s,
           Object::of(PyBytes_FromStringAndSize(reinterpret_cast<const char *>(wiring.data()),
                                                std::ssize(std::as_bytes(std::span(wiring))))));
}

bool canTake(Handle plan, Node &node, Handle role) {
  Node &old = Node::of(node.replaces);
  bool isResident = old.remote.hasType(imported<"acc.script.client.devices:Resident">());
  return (role == imported<"acc.script.graph.nodes:Role.PARAMETER">() ||
          role == imported<"acc.script.graph.nodes:Role.MOMENT">()) &&
         role == (isResident ? old.remote.attr("role"_s) : old.role) && !old.shared.isTrue() &&
         node.meta.attr("count"_s).isTrue() && plan.attr("positions"_s).find(old) &&
         !plan.attr("computed"_s).contains(old);
}

Object listOutputs(Handle plan, Handle wanted, Handle histories) {
  Objects nodes = itemsOf(wanted), outputs;
  std::ranges::sort(nodes, {}, [](Handle node) { return Node::of(node).serial; });
  Object taken = Object::of(PySet_New(nullptr));
  for (Handle node : nodes) {
    Handle role = wanted.find(node), old = Node::of(node).replaces;
    bool takes = !old.isNone() && !histories.contains(old) && !taken.contains(old) &&
                 canTake(plan, Node::of(node), role);
    if (takes)
      taken.add(old);
    Handle output = outputs.emplace_back(blank(imported<"acc.script.graph.plan:Output">()));
    output.set("node"_s, node);
    output.set("role"_s, role);
    output.set("takes"_s, takes ? old : Handle(Py_None));
  }
  return listOf(outputs);
}

} // namespace

void exportPlans(const Exports &exports) {
  exports.add({function<ancestors>("ancestors"), function<findComputed>("find_computed"),
               function<layOut>("lay_out"), function<listOutputs>("list_outputs")});
}

} // namespace acc::native
