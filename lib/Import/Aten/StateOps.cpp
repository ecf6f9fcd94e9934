// What is left of mutation, autograd's modes and control flow once Python has captured a graph.
// The ops whose names start with "_acc" are not PyTorch's; python/acc/capture/recorder.py adds
// them.

#include "Call.h"

namespace acc::importer::aten {

namespace {

Expr replacement(Call &c) {
  return c.node.broadcastTo(c.b.convert(c.tensor("src"), elementTypeOf(c.self())),
                            shapeOf(c.self()));
}

Value updateBuffer(Call &c) {
  c.node.scope.updateBuffer(c.self(), replacement(c));
  return {};
}

/// The elements of `src` with the gradient of `self`: a change that autograd does not see.
Value setData(Call &c) {
  Expr old = c.self();
  if (!isFloat(old))
    return replacement(c);
  Expr zero = c.b.select(c.b.abs(old) < HUGE_VAL, old - c.b.stopGradient(old), 0.0);
  return c.b.stopGradient(replacement(c)) + zero;
}

/// A script's branches were chosen for one size of its inputs, and must hold for this one.
Value guard(Call &c) {
  c.require(c.number("self") == c.number("expected"), c.word("what"),
            " changes with a symbolic size; give that size as a number in --input-shape");
  return {};
}

} // namespace

void addStateOps(OpTable &table) {
  addRules(table, {
                      {"detach", [](Call &c) { return c.b.stopGradient(c.self()); }},
                      {"_acc_update_buffer", updateBuffer},
                      {"_acc_set_data", setData},
                      {"_acc_guard", guard},
                  });
}

} // namespace acc::importer::aten
