#include "Storage.h"

namespace acc {

#define GEN_PASS_DEF_FORMVIEWS
#include "acc/Passes/Passes.h.inc"

namespace {

/// What a kernel's argument is aligned to.
constexpr int64_t alignment = 256;

bool isAligned(const StridedView &view) {
  return view.offset * byteSize(elementTypeOf(view.base)) % alignment == 0;
}

/// The view of the earliest tensor from which the op can read its operand in place, if any.
std::optional<StridedView> findView(OpOperand &use) {
  SmallVector<Operation *> chain;
  for (Operation *op = use.get().getDefiningOp();
       isa_and_nonnull<ReshapeOp, TransposeOp, SliceOp>(op); op = op->getOperand(0).getDefiningOp())
    chain.insert(chain.begin(), op);

  auto call = dyn_cast<LibraryCall>(use.getOwner());
  for (ArrayRef<Operation *> rest = chain; !rest.empty(); rest = rest.drop_front()) {
    std::optional view = StridedView::whole(rest.front()->getOperand(0));
    for (Operation *op : rest)
      view = view ? view->after(op) : view;
    if (view && (call ? call.acceptsView(use.getOperandNumber(), *view) : view->isContiguous()) &&
        (!isa<ScanOp>(use.getOwner()) || isAligned(*view)))
      return view;
  }
  return std::nullopt;
}

/// A kernel reads an aligned piece of a stored tensor as an argument of its own, so that it is the
/// same kernel wherever the piece lies.
void viewPiece(SliceOp op) {
  Value base = withoutReshapes(op.getInput());
  StridedView piece = *StridedView::whole(op.getInput()).after(op);
  if (isa_and_nonnull<MatmulOp, ScatterOp>(base.getDefiningOp()) && piece.isContiguous() &&
      isAligned(piece)) {
    Builder b(op);
    op.replaceAllUsesWith(
        ViewOp::create(b, op.getType(), base, piece.offset, rowMajorStrides(piece.shape))
            .getResult());
  }
}

struct FormViews : impl::FormViewsBase<FormViews> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    for (Operation *op : collect<Operation *>(function)) {
      if (isFusible(op))
        continue;
      for (OpOperand &use : op->getOpOperands()) {
        if (std::optional<StridedView> view = findView(use)) {
          Builder b(op);
          use.set(ViewOp::create(b, use.get().getType(), view->base, view->offset, view->strides));
        }
      }
    }
    eraseDeadOps(function);
    for (SliceOp op : collect<SliceOp>(function))
      if (llvm::all_of(op->getUsers(), isFusible))
        viewPiece(op);
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
