#include "../Rewriting.h"

#include "acc/IR/Precision.h"

namespace acc {

#define GEN_PASS_DEF_NARROWFROZEN
#include "acc/Passes/Passes.h.inc"

namespace {

struct NarrowFrozen : impl::NarrowFrozenBase<NarrowFrozen> {
  using Base::Base;

  void runOnOperation() override {
    DenseMap<StringRef, Type> narrowed;
    for (StateOp state : getOperation().getOps<StateOp>()) {
      Type stored = storedElementOf(state);
      bool staysAsIs =
          state.getKind() == StateKind::Frozen || (all && state.getKind() == StateKind::Parameter);
      if (!stored || !staysAsIs)
        continue;
      state.setKind(StateKind::Frozen);
      state.setType(state.getType().clone(stored));
      narrowed[state.getSymName()] = stored;
    }
    for (ReadOp read : collect<ReadOp>(getOperation())) {
      Type stored = narrowed.lookup(read.getState());
      if (!stored)
        continue;
      Builder b(read);
      Value narrow = ReadOp::create(b, read.getType().clone(stored), read.getStateAttr());
      read.replaceAllUsesWith(Value(b.convert(narrow, elementTypeOf(read))));
      read.erase();
    }
  }
};

} // namespace
} // namespace acc
