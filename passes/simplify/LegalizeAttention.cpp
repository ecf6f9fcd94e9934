#include "../Rewriting.h"
#include "acc/IR/Attention.h"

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
      constexpr int64_t longestWrittenOut = 8192;
      if (!op.getLimits().empty() && (!takesLimits || isDeclined(op)) &&
          shapeOf(op.getK())[Length] <= longestWrittenOut)
        writeOutLimits(op);
      StringRef lack = lackOfLibrary(op);
      if (!lack.empty() && widest > 0 && noted.insert(lack))
        op.emitRemark() << "cuDNN has no attention " << lack
                        << ", so it is decomposed, which is slower";
      // cuDNN refuses a single key, which is no attention at all.
      if (!lack.empty() || isDeclined(op) || shapeOf(op.getK())[1] == 1 ||
          (op.getBias() && active.contains(op.getBias())))
        decompose(op);
    }
  }

  /// The library may still take the same mask as a bias.
  static void writeOutLimits(AttentionOp op) {
    Builder b(op);
    Shape shape{shapeOf(op.getQ())[Batch], 1, shapeOf(op.getQ())[Length],
                shapeOf(op.getK())[Length]};
    Value mask = Limits::of(b, op.getLimits(), op.getQ(), op.getK()).mask(b, shape);
    op.getBiasMutable().assign(b.select(mask, b.full(shape, b.getF32Type(), 0), -HUGE_VAL));
    op.getLimitsMutable().clear();
  }

  StringRef lackOfLibrary(AttentionOp op) const {
    int64_t width = shapeOf(op.getQ()).back();
    if (width > widest || width % widthMultiple != 0)
      return "for heads of this width";
    if (!takesLimits && !op.getLimits().empty())
      return "with so long a mask on this GPU";
    if (plainOnly && (op.getBias() || op.getDropoutKeys()))
      return "that repeats bit for bit with a mask or dropout on this GPU";
    return "";
  }

  bool isDeclined(AttentionOp op) const {
    program::AttentionFeatures features{op.getCausal(), static_cast<bool>(op.getBias()),
                                        static_cast<bool>(op.getDropoutKeys()),
                                        !op.getLimits().empty()};
    return program::isAmong(program::attentionKind(shapeOf(op.getQ()).back(), features),
                            std::vector(declined.begin(), declined.end()));
  }
};

} // namespace
} // namespace acc
