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
    for (Operation *op : ops) {
      if (!isElementwise(op) || isa<arith::ExtFOp>(op))
        continue;
      Value x = op->getResult(0);
      if (elementTypeOf(x).isF32() && origins.contains(x) && wouldBeStored(x))
        round(x);
    }
  }

private:
  void trace(Operation *op) {
    Value result = op->getResult(0);
    if (isa<ConvolutionOp>(op) && !elementTypeOf(result).isF32())
      origins[result] = {++convolutions, elementTypeOf(result)};
    if (!isFree(result) && !isElementwise(op) && !op->hasTrait<Movement>() && !isa<GatherOp>(op))
      return;
    auto hasOrigin = [&](Value x) { return origins.contains(x); };
    auto passesOn = [&](Value x) { return joined.contains(x) && x.hasOneUse(); };
    if ((isa<arith::AddFOp>(op) && llvm::all_of(op->getOperands(), hasOrigin)) ||
        llvm::any_of(op->getOperands(), passesOn))
      joined.insert(result);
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

  /// Whether `x` has other uses besides being added to a later convolution's result.
  bool skipsAhead(Value x) const {
    auto isLater = [&](Value other) {
      return origins.lookup(other).number > origins.lookup(x).number;
    };
    auto isSum = llvm::IsaPred<arith::AddFOp>;
    auto joinsLater = [&](Operation *user) {
      return isSum(user) && llvm::any_of(user->getOperands(), isLater);
    };
    return llvm::any_of(x.getUsers(), joinsLater) && !llvm::all_of(x.getUsers(), isSum);
  }

  /// What a pooling slices is not among these: rounding would make ties, and so move the gradient
  /// of a maximum.
  bool wouldBeStored(Value x) const {
    bool needsTwoPasses = !x.hasOneUse() && llvm::any_of(x.getUsers(), llvm::IsaPred<ReduceOp>);
    return skipsAhead(x) || (joined.contains(x) && needsTwoPasses) ||
           llvm::count_if(x.getUsers(), llvm::IsaPred<GatherOp>) > 1;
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
  /// Tensors that cost more to compute again than to read: sums of others, and what follows them.
  DenseSet<Value> joined;
  int64_t convolutions = 0;
};

struct NarrowActivations : impl::NarrowActivationsBase<NarrowActivations> {
  void runOnOperation() override { Narrower().run(mainFunction(getOperation())); }
};

} // namespace
} // namespace acc
