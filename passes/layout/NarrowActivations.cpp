// Between 16-bit convolutions, kernels compute in fp32 and mostly store only what the next one
// reads. The exceptions would be stored in fp32, at twice the cost. This rounds them, as autocast
// rounds every activation.

#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_NARROWACTIVATIONS
#include "acc/Passes/Passes.h.inc"

namespace {

/// The last of the 16-bit convolutions that a tensor is made from, element by element.
struct Origin {
  int64_t number = 0;
  Type element;
};

class Narrower {
public:
  void run(func::FuncOp function) {
    SmallVector<Operation *> ops = collect<Operation *>(function);
    for (Operation *op : ops)
      if (op->getNumResults() == 1)
        trace(op);
    for (Operation *op : ops)
      if (op->getNumResults() == 1 && isElementwise(op) && !isa<arith::ExtFOp>(op))
        if (Value x = op->getResult(0); elementTypeOf(x).isF32() && isKept(x))
          round(x);
  }

private:
  void trace(Operation *op) {
    Value result = op->getResult(0);
    if (isa<ConvolutionOp>(op) && !elementTypeOf(result).isF32())
      origins[result] = {++convolutions, elementTypeOf(result)};
    if (!isFree(result) && !isElementwise(op) && !op->hasTrait<Movement>() && !isa<GatherOp>(op))
      return;
    Origin last;
    bool hasOtherSource = false;
    for (Value x : op->getOperands()) {
      Origin origin = origins.lookup(x);
      last = origin.number > last.number ? origin : last;
      hasOtherSource |= origin.number == 0 && isFloat(x) && rankOf(x) > 0 && !small.contains(x);
    }
    if (isFree(result) || (last.number == 0 && !hasOtherSource))
      small.insert(result);
    else if (!hasOtherSource)
      origins[result] = last;
  }

  /// Whether `x` is used and also added to a later convolution's result, or read through a window.
  bool isKept(Value x) const {
    int64_t own = origins.lookup(x).number;
    auto isLater = [&](Value other) { return origins.lookup(other).number > own; };
    auto isSum = llvm::IsaPred<arith::AddFOp>;
    auto joinsLater = [&](Operation *user) {
      return isSum(user) && llvm::any_of(user->getOperands(), isLater);
    };
    bool skips = llvm::any_of(x.getUsers(), joinsLater) && !llvm::all_of(x.getUsers(), isSum);
    auto reads = llvm::count_if(x.getUsers(), llvm::IsaPred<SliceOp, GatherOp>);
    return own != 0 && (skips || reads > 1 || llvm::any_of(x.getUsers(), llvm::IsaPred<PadOp>));
  }

  void round(Value x) {
    Builder b(x.getDefiningOp());
    b.setInsertionPointAfterValue(x);
    auto type = cast<ShapedType>(x.getType());
    Origin origin = origins.lookup(x);
    auto narrow = arith::TruncFOp::create(b, type.clone(origin.element), x);
    Value rounded = arith::ExtFOp::create(b, type, narrow.getResult());
    x.replaceAllUsesExcept(rounded, narrow);
    origins[rounded] = origin;
  }

  DenseMap<Value, Origin> origins;
  /// Tensors that are made of broadcasts and constants.
  DenseSet<Value> small;
  int64_t convolutions = 0;
};

struct NarrowActivations : impl::NarrowActivationsBase<NarrowActivations> {
  void runOnOperation() override { Narrower().run(mainFunction(getOperation())); }
};

} // namespace
} // namespace acc
