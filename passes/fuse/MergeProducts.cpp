#include "Order.h"

namespace acc {

#define GEN_PASS_DEF_MERGEPRODUCTS
#include "acc/Passes/Passes.h.inc"

namespace {

/// Merging makes results early and keeps operands long, so siblings are at most this many calls
/// apart.
constexpr int64_t mostCallsApart = 4;
/// Parts of this many elements keep each other aligned.
constexpr int64_t partMultiple = 32;

/// A product's operand as it is stored.
struct Matrix {
  Value stored;
  bool transposed = false;

  explicit Matrix(Value operand) : stored(operand) {
    auto transpose = operand.getDefiningOp<TransposeOp>();
    if (transpose && transpose.getPermutation() == ArrayRef<int64_t>{0, 2, 1}) {
      stored = transpose.getInput();
      transposed = true;
    }
  }

  int64_t storedDim(int64_t dim) const { return transposed ? 3 - dim : dim; }
};

/// A kernel writes the narrow copy of a weight anyway, and can as well write it beside another.
bool isNarrowedWeight(Value value) {
  bool isNarrowed = false;
  while (isa_and_nonnull<ReshapeOp, TransposeOp, SliceOp, arith::ExtFOp, arith::TruncFOp>(
      value.getDefiningOp())) {
    isNarrowed |= isa<arith::TruncFOp>(value.getDefiningOp());
    value = value.getDefiningOp()->getOperand(0);
  }
  return isNarrowed && value.getDefiningOp<ReadOp>();
}

/// Products whose operands on one side can lie side by side along `dim`.
struct Family {
  SmallVector<MatmulOp> products;
  unsigned side = 0;
  int64_t dim = 0;

  Matrix matrixOf(MatmulOp product) const { return Matrix(product.getOperand(side)); }
  SmallVector<Value> parts() const {
    return llvm::map_to_vector(products,
                               [&](MatmulOp product) { return matrixOf(product).stored; });
  }
  bool canConcatenate() const {
    auto form = [&](MatmulOp product) {
      Value operand = product.getOperand(side);
      return std::tuple(matrixOf(product).transposed, shapeOf(operand)[3 - dim],
                        elementTypeOf(operand), elementTypeOf(product), product->getBlock());
    };
    return llvm::all_equal(llvm::map_range(products, form)) &&
           llvm::all_of(products, [&](MatmulOp product) {
             return shapeOf(product.getOperand(side))[dim] % partMultiple == 0;
           });
  }
};

class Merger {
public:
  explicit Merger(func::FuncOp function) : function(function) {}

  /// Only weights start a merge. The backward pass then follows the forward one.
  void run() {
    for (unsigned side : {0, 1})
      for (const Family &family : siblings(side, isNarrowedWeight))
        mergeSiblings(family);
    tidy();
    for (arith::AddFOp sum : collect<arith::AddFOp>(function))
      mergeSum(sum);
    tidy();
    for (unsigned side : {0, 1})
      for (Family &family : siblings(side, [&](Value part) { return concatOf.contains(part); }))
        if (followKnownOrder(family) && !feedsItself(family))
          mergeSiblings(family);
    tidy();
  }

private:
  void tidy() {
    sortByDependence(function);
    eraseDeadOps(function);
  }

  static bool isPlain(MatmulOp op) {
    return op && op->getNumOperands() == 2 && shapeOf(op)[0] == 1;
  }

  /// The products that share their other operand, and whose matrix on `side` is wanted.
  std::vector<Family> siblings(unsigned side, function_ref<bool(Value)> isWanted) {
    struct Open {
      size_t family = 0;
      int64_t lastCall = -mostCallsApart;
    };
    DenseMap<Value, Open> open;
    std::vector<Family> families;
    int64_t calls = 0;
    for (LibraryCall call : collect<LibraryCall>(function)) {
      ++calls;
      auto op = dyn_cast<MatmulOp>(*call);
      if (!isPlain(op) || !isWanted(Matrix(op.getOperand(side)).stored) ||
          !Family{{op}, side, side + 1}.canConcatenate())
        continue;
      Open &last = open[op.getOperand(1 - side)];
      if (calls - last.lastCall > mostCallsApart ||
          families[last.family].products.size() == widestConcat) {
        last.family = families.size();
        families.push_back({{}, side, side + 1});
      }
      last.lastCall = calls;
      families[last.family].products.push_back(op);
    }
    std::erase_if(families, [](const Family &family) {
      return family.products.size() < 2 || !family.canConcatenate();
    });
    return families;
  }

  /// If the family's parts are exactly those of a known concatenation, puts it in that order.
  bool followKnownOrder(Family &family) const {
    ConcatOp known = concatOf.lookup(family.parts().front());
    if (!known || known.getNumOperands() != family.products.size() ||
        static_cast<int64_t>(known.getDim()) !=
            family.matrixOf(family.products.front()).storedDim(family.dim) ||
        !std::is_permutation(known->operand_begin(), known->operand_end(), family.parts().begin()))
      return false;
    llvm::sort(family.products, [&](MatmulOp a, MatmulOp b) {
      return llvm::find(known.getInputs(), family.matrixOf(a).stored) <
             llvm::find(known.getInputs(), family.matrixOf(b).stored);
    });
    return true;
  }

  static bool feedsItself(const Family &family) {
    return llvm::any_of(family.products,
                        [&](MatmulOp product) { return anyDependsOn(family.parts(), product); });
  }

  /// The family's operands as one. It is made as soon as they are, which may be outside a loop.
  Value concatenated(Builder &b, const Family &family) {
    SmallVector<Value> parts = family.parts();
    Matrix first = family.matrixOf(family.products.front());
    int64_t dim = first.storedDim(family.dim);
    ConcatOp whole = concatOf.lookup(parts.front());
    if (!whole || whole.getInputs() != ValueRange(parts) ||
        static_cast<int64_t>(whole.getDim()) != dim) {
      Builder early(family.products.front());
      if (llvm::all_of(parts, [&](Value part) {
            return part.getParentBlock() == parts.front().getParentBlock();
          }))
        early.setInsertionPointAfterValue(parts.front());
      whole = early.concat(parts, dim).getDefiningOp<ConcatOp>();
      for (Value part : parts)
        concatOf[part] = whole;
    }
    return first.transposed ? Value(b.transpose(whole, {0, 2, 1})) : Value(whole);
  }

  static Value multiply(Builder &b, ArrayRef<Value> operands, Type element) {
    Shape shape{1, shapeOf(operands[0])[1], shapeOf(operands[1])[2]};
    return MatmulOp::create(b, RankedTensorType::get(shape, element), operands[0], operands[1]);
  }

  /// x w1, x w2 are the parts of x [w1 w2].
  void mergeSiblings(const Family &family) {
    MatmulOp first = *llvm::min_element(
        family.products, [](MatmulOp a, MatmulOp b) { return a->isBeforeInBlock(b); });
    Builder b(first);
    SmallVector<Value> operands(first->getOperands());
    operands[family.side] = concatenated(b, family);
    Value whole = multiply(b, operands, elementTypeOf(first));
    int64_t start = 0;
    for (MatmulOp product : family.products) {
      int64_t size = shapeOf(product)[family.dim];
      product.replaceAllUsesWith(Value(b.sliceDim(whole, family.dim, start, size)));
      start += size;
    }
  }

  static bool isInnerSum(Value value) {
    return value.getDefiningOp<arith::AddFOp>() && value.hasOneUse() &&
           isa<arith::AddFOp>(*value.user_begin()) &&
           (*value.user_begin())->getBlock() == value.getParentBlock();
  }

  /// The product that a term is, but for reshapes and roundings.
  static MatmulOp productIn(Value term) {
    while (term.hasOneUse() &&
           isa_and_nonnull<ReshapeOp, arith::ExtFOp, arith::TruncFOp>(term.getDefiningOp()))
      term = term.getDefiningOp()->getOperand(0);
    auto product = term.getDefiningOp<MatmulOp>();
    return term.hasOneUse() && isPlain(product) ? product : nullptr;
  }

  /// g1 w1 + g2 w2 is [g1 g2] times w1 above w2.
  void mergeSum(arith::AddFOp sum) {
    if (isInnerSum(sum))
      return;
    SmallVector<Value> terms;
    for (SmallVector<Value> pending(sum->getOperands()); !pending.empty();) {
      Value term = pending.pop_back_val();
      if (isInnerSum(term))
        llvm::append_range(pending, term.getDefiningOp()->getOperands());
      else
        terms.push_back(term);
    }
    llvm::MapVector<Operation *, Family> byWeights;
    for (Value term : terms)
      if (MatmulOp product = productIn(term); product && product->getBlock() == sum->getBlock())
        if (ConcatOp known = concatOf.lookup(Matrix(product.getRhs()).stored))
          byWeights.try_emplace(known, Family{{}, 1, 1}).first->second.products.push_back(product);

    Builder b(sum);
    size_t count = terms.size();
    for (Family &right : llvm::make_second_range(byWeights)) {
      if (!right.canConcatenate() || !followKnownOrder(right))
        continue;
      Family left{right.products, 0, 2};
      if (!left.canConcatenate())
        continue;
      b.setLoc(right.products.front().getLoc());
      Value merged = multiply(b, {concatenated(b, left), concatenated(b, right)},
                              elementTypeOf(right.products.front()));
      llvm::erase_if(
          terms, [&](Value term) { return llvm::is_contained(right.products, productIn(term)); });
      terms.push_back(b.convert(b.reshape(merged, shapeOf(sum)), elementTypeOf(sum)));
    }
    if (terms.size() == count)
      return;
    Value total = terms.front();
    for (Value term : llvm::drop_begin(terms))
      total = b.add(total, term);
    sum.replaceAllUsesWith(total);
  }

  func::FuncOp function;
  /// For each matrix that was concatenated, into what.
  DenseMap<Value, ConcatOp> concatOf;
};

struct MergeProducts : impl::MergeProductsBase<MergeProducts> {
  void runOnOperation() override { Merger(mainFunction(getOperation())).run(); }
};

} // namespace
} // namespace acc
