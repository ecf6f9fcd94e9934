#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_LEGALIZEATTENTION
#include "acc/Passes/Passes.h.inc"

namespace {

struct LegalizeAttention : impl::LegalizeAttentionBase<LegalizeAttention> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    DenseSet<Value> active = findActiveValues(function);
    auto unsupported = llvm::filter_to_vector(collect<AttentionOp>(function), [&](AttentionOp op) {
      int64_t width = shapeOf(op.getQ()).back();
      // cuDNN refuses a single key, which is no attention at all.
      return shapeOf(op.getK())[1] == 1 || width > widest || width % widthMultiple != 0 ||
             (plainOnly && (op.getBias() || op.getDropoutKeys())) ||
             (op.getBias() && active.contains(op.getBias()));
    });
    for (AttentionOp op : unsupported)
      decompose(op);
  }
};

} // namespace
} // namespace acc
