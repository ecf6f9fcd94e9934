// One version of a tensor. acc.script.graph.nodes.Node says what its fields mean.
#pragma once

#include "Exports.h"

namespace acc::native {

struct Node : Instance<Node> {
  long long serial;
  /// The last walk that has met it, and what that walk has noted. They spare it a look-up.
  long long walk;
  Py_ssize_t position;
  Object call, inputs, meta, differentiable, numbers, host, remote, role, name, isFrozen,
      isCheckpointed, wantsFloat32, light, replaces, shared, note;

  static Handle type() { return imported<"acc.script.graph.nodes:Node">(); }
  Object *firstField() { return &call; }

  bool isPending() const { return host.isNone() && remote.isNone(); }
  bool isDifferentiable() const { return differentiable == Py_True; }
  Node &input(Py_ssize_t index) const { return of(inputs.at(index)); }
};

inline Handle valueRole() { return imported<"acc.script.graph.nodes:Role.VALUE">(); }
inline Handle threadState() { return imported<"acc.script.session:SESSION.thread">(); }

/// `numbers` may be None for none.
Object makeNode(Handle call, Handle inputs, Handle meta, bool differentiable, Handle numbers);
/// A node for each result.
Objects apply(Handle call, Handle inputs, bool differentiable, Handle numbers);
Object detached(Node &node);

} // namespace acc::native
