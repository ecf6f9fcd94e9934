#include "Order.h"

namespace acc {

#define GEN_PASS_DEF_FORMEPILOGUES
#include "acc/Passes/Passes.h.inc"

namespace {

/// A bias added to some of a product's columns.
struct BiasedPart {
  int64_t start = 0;
  Value bias;
  /// The part before the addition, and after it; both in the product's element type.
  Value before, after;
};

template <typename... Ops>
Value afterSoleUsers(Value value) {
  while (value.hasOneUse() && isa<Ops...>(*value.user_begin()))
    value = (*value.user_begin())->getResult(0);
  return value;
}

bool feedsLibrary(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<ReshapeOp, TransposeOp, SliceOp>(user) ? feedsLibrary(user->getResult(0))
                                                      : isa<LibraryCall>(user);
  });
}

/// Any other kernel adds a bias for free, so this wants one that would do nothing else.
std::optional<BiasedPart> matchBias(Value part, int64_t start) {
  Value term = afterSoleUsers<ReshapeOp, arith::ExtFOp>(part);
  auto add = term.hasOneUse() ? dyn_cast<arith::AddFOp>(*term.user_begin()) : nullptr;
  auto bias =
      add ? add.getOperand(add.getLhs() == term ? 1 : 0).getDefiningOp<BroadcastOp>() : nullptr;
  if (!bias || bias.getDims() != ArrayRef<int64_t>(rankOf(bias) - 1) ||
      shapeOf(bias).back() != shapeOf(part).back())
    return std::nullopt;
  Value sum = afterSoleUsers<ReshapeOp, arith::TruncFOp>(add);
  if (elementTypeOf(sum) != elementTypeOf(part) || !feedsLibrary(sum) ||
      anyDependsOn(bias.getInput(), part))
    return std::nullopt;
  return BiasedPart{start, bias.getInput(), part, sum};
}

/// All of the product's columns in order, if each has a bias.
SmallVector<BiasedPart> matchBiases(MatmulOp op) {
  if (std::optional<BiasedPart> whole = matchBias(op, 0))
    return {*whole};
  SmallVector<BiasedPart> parts;
  for (Operation *user : op->getUsers()) {
    auto slice = dyn_cast<SliceOp>(user);
    bool takesColumns = slice && llvm::count(slice.getSteps(), 1) == 3 &&
                        shapeOf(slice).drop_back() == shapeOf(op).drop_back();
    std::optional<BiasedPart> part =
        takesColumns ? matchBias(slice, slice.getStarts()[2]) : std::nullopt;
    // A bias that is computed might need another part.
    if (!part || !part->bias.getDefiningOp<ReadOp>())
      return {};
    parts.push_back(*part);
  }
  llvm::sort(parts, [](const BiasedPart &a, const BiasedPart &b) { return a.start < b.start; });
  int64_t covered = 0;
  for (const BiasedPart &part : parts)
    if (std::exchange(covered, covered + countOf(part.bias)) != part.start)
      return {};
  return covered == shapeOf(op)[2] ? parts : SmallVector<BiasedPart>();
}

void absorbBias(MatmulOp op) {
  SmallVector<BiasedPart> parts = matchBiases(op);
  // Beside fp8, cuBLASLt takes only a 16-bit bias.
  if (parts.empty() || op.getBias() || shapeOf(op)[0] != 1 ||
      (isFp8(op.getLhs()) && elementTypeOf(op).isF32()))
    return;
  Builder b(op);
  auto biases = llvm::map_to_vector(parts, [&](const BiasedPart &part) -> Value {
    return b.convert(part.bias, elementTypeOf(op));
  });
  op.getBiasMutable().assign(b.concat(biases, 0));
  for (BiasedPart &part : parts) {
    b.setInsertionPointAfterValue(part.before);
    part.after.replaceAllUsesWith(b.reshape(part.before, shapeOf(part.after)));
  }
}

/// A running total is in memory before and after, so the product can add to it there.
void absorbRunningTotal(MatmulOp op) {
  Value term = afterSoleUsers<ReshapeOp>(op);
  auto add = term.hasOneUse() ? dyn_cast<arith::AddFOp>(*term.user_begin()) : nullptr;
  if (!add || op.getAddend() || !elementTypeOf(op).isF32() || add->getBlock() != op->getBlock())
    return;
  Value total = add.getOperand(add.getLhs() == term ? 1 : 0);
  bool isCarried = isa<BlockArgument>(total) && isa<LoopOp>(total.getParentBlock()->getParentOp());
  if (!total.hasOneUse() ||
      !(isCarried || isa_and_nonnull<LoopOp, ReadOp>(total.getDefiningOp())) ||
      anyDependsOn(total, op))
    return;
  op.getAddendMutable().assign(Builder(op).reshape(total, shapeOf(op)));
  add.replaceAllUsesWith(term);
}

/// An fp32 product, and the ops that only rearrange or cut it on the way to its one use.
struct Summand {
  MatmulOp product;
  SmallVector<Operation *> path;

  explicit Summand(Value term) {
    for (;
         term.hasOneUse() && isa_and_nonnull<ReshapeOp, TransposeOp, SliceOp>(term.getDefiningOp());
         term = path.back()->getOperand(0))
      path.push_back(term.getDefiningOp());
    if (term.hasOneUse() && elementTypeOf(term).isF32())
      product = term.getDefiningOp<MatmulOp>();
  }

  bool liesLike(const Summand &other) const {
    return product && other.product && product->getBlock() == other.product->getBlock() &&
           product->getResultTypes() == other.product->getResultTypes() &&
           llvm::equal(path, other.path, [](Operation *a, Operation *b) {
             return a->getName() == b->getName() && a->getResultTypes() == b->getResultTypes() &&
                    a->getAttrDictionary() == b->getAttrDictionary();
           });
  }
};

/// In a sum of products each adds to the one before it, so that no two terms are alive at once.
void absorbEarlierProduct(arith::AddFOp sum) {
  Summand left(sum.getLhs());
  Summand right(sum.getRhs());
  if (!left.liesLike(right) || left.product->getBlock() != sum->getBlock())
    return;
  bool leftIsFirst = left.product->isBeforeInBlock(right.product);
  MatmulOp later = leftIsFirst ? right.product : left.product;
  if (later.getAddend())
    return;
  // The dead ops would count as uses.
  Summand &earlier = leftIsFirst ? left : right;
  sum.replaceAllUsesWith(leftIsFirst ? sum.getRhs() : sum.getLhs());
  sum.erase();
  for (Operation *op : earlier.path)
    op->erase();
  later.getAddendMutable().assign(earlier.product);
}

struct FormEpilogues : impl::FormEpiloguesBase<FormEpilogues> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    for (MatmulOp op : collect<MatmulOp>(function)) {
      absorbRunningTotal(op);
      absorbBias(op);
    }
    llvm::for_each(collect<arith::AddFOp>(function), absorbEarlierProduct);
    sortByDependence(function);
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
