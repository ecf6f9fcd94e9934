#include "../Rewriting.h"
#include "Fp8.h"

namespace acc {

#define GEN_PASS_DEF_SINKDEQUANTIZE
#include "acc/Passes/Passes.h.inc"

namespace {

/// The operand whose elements the op only moves, or replaces by zeros.
OpOperand *movedOperand(Operation *op) {
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return splatOf(select.getFalseValue()) == 0.0 ? &select.getTrueValueMutable() : nullptr;
  auto pad = dyn_cast<PadOp>(op);
  bool moves = pad ? splatOf(pad.getFill()) == 0.0
                   : isa<ReshapeOp, TransposeOp, SliceOp, GatherOp, AllGatherOp>(op);
  return moves ? &op->getOpOperand(0) : nullptr;
}

/// A scale that is one device's own is chosen once the tensor has arrived there.
void quantizeAfterMoves(func::FuncOp function) {
  for (Operation *op : collect<Operation *>(function)) {
    OpOperand *moved = isa<AllToAllOp>(op) ? &op->getOpOperand(0) : movedOperand(op);
    auto source = moved ? moved->get().getDefiningOp<QuantizeOp>() : nullptr;
    if (!source)
      continue;
    moved->set(source.getInput());
    Builder b(op->getLoc(), op->getNextNode());
    auto sunk = QuantizeOp::create(b, op->getResult(0), source.getFormat());
    op->getResult(0).replaceAllUsesExcept(sunk, sunk);
  }
  eraseDeadOps(function);
}

struct SinkDequantize : impl::SinkDequantizeBase<SinkDequantize> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    for (Operation *op : collect<Operation *>(function)) {
      OpOperand *moved = movedOperand(op);
      auto source = moved ? moved->get().getDefiningOp<DequantizeOp>() : nullptr;
      if (!source)
        continue;
      Builder b(op);
      Type fp8 = elementTypeOf(source.getInput());
      moved->set(source.getInput());
      if (isa<arith::SelectOp, PadOp>(op)) {
        OpOperand &zeros = op->getOpOperands().back();
        zeros.set(b.full(shapeOf(zeros.get()), fp8, 0));
      }
      Value result = op->getResult(0);
      auto wide = cast<ShapedType>(result.getType());
      result.setType(wide.clone(fp8));
      b.setInsertionPointAfter(op);
      auto sunk = DequantizeOp::create(b, wide, result, source.getScale());
      result.replaceAllUsesExcept(sunk, sunk);
    }
    quantizeAfterMoves(function);
    for (QuantizeOp op : collect<QuantizeOp>(function)) {
      Builder b(op);
      op.replaceAllUsesWith(roundToFp8(b, op.getInput(), cast<FloatType>(op.getFormat())));
      op.erase();
    }
  }
};

} // namespace
} // namespace acc
