#include "../Rewriting.h"

#include "acc/Program/CallKinds.h"

namespace acc {

#define GEN_PASS_DEF_LEGALIZEATTENTION
#include "acc/Passes/Passes.h.inc"

namespace {

struct LegalizeAttention : impl::LegalizeAttentionBase<LegalizeAttention> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    DenseSet<Value> active = findActiveValues(function);
    llvm::SetVector<StringRef> noted;
    for (AttentionOp op : collect<AttentionOp>(function)) {
      StringRef lack = lackOfLibrary(op);
      if (!lack.empty() && widest > 0 && noted.insert(lack))
        op.emitRemark() << "cuDNN has no attention " << lack
                        << ", so it is decomposed, and stores its scores";
      // cuDNN refuses a single key, which is no attention at all.
      if (!lack.empty() || isDeclined(op) || shapeOf(op.getK())[1] == 1 ||
          (op.getBias() && active.contains(op.getBias())))
        decompose(op);
    }
  }

  StringRef lackOfLibrary(AttentionOp op) const {
    int64_t width = shapeOf(op.getQ()).back();
    if (width > widest || width % widthMultiple != 0)
      return "for heads of this width";
    if (plainOnly && (op.getBias() || op.getDropoutKeys()))
      return "that repeats bit for bit with a mask or dropout on this GPU";
    return "";
  }

  bool isDeclined(AttentionOp op) const {
    return program::isAmong(program::attentionKind(shapeOf(op.getQ()).back(), op.getCausal(),
                                                   static_cast<bool>(op.getBias()),
                                                   static_cast<bool>(op.getDropoutKeys())),
                            std::vector(declined.begin(), declined.end()));
  }
};

} // namespace
} // namespace acc
