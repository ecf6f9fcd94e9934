#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_DECODEATUSE
#include "acc/Passes/Passes.h.inc"

namespace {

/// A copy of the value, if it is a decoded weight that was at most cast or moved since; else null.
Value decodedAgain(Builder &b, Value value, int64_t use) {
  Operation *op = value.getDefiningOp();
  if (auto decode = dyn_cast_or_null<DecodeOp>(op))
    return DecodeOp::create(b, decode.getLoc(), decode.getType(),
                            BarrierOp::create(b, decode.getCodes(), use),
                            BarrierOp::create(b, decode.getScales(), use), decode.getLevels());
  if (!isa_and_nonnull<ReshapeOp, TransposeOp, arith::TruncFOp, arith::ExtFOp>(op))
    return {};
  Value input = decodedAgain(b, op->getOperand(0), use);
  return input ? b.remake(op, input, value.getType())->getResult(0) : Value();
}

struct DecodeAtUse : impl::DecodeAtUseBase<DecodeAtUse> {
  void runOnOperation() override {
    int64_t uses = 0;
    for (DotOp product : collectOutsideScans<DotOp>(getOperation()))
      for (OpOperand &use : product->getOpOperands()) {
        Builder b(product);
        if (Value weight = decodedAgain(b, use.get(), ++uses))
          use.set(weight);
      }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace acc
