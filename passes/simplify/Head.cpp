#include "Head.h"

#include "../Rewriting.h"

namespace acc {

namespace {

/// A head is a few ops. The bound keeps the searches, which remember nothing, short.
constexpr int deepest = 14;

bool isNegligible(double number) { return std::abs(number) <= 1e-5; }

/// Looks through what changes no element by more than rounding, nor moves it.
Value essenceOf(Value x) {
  for (Value last; x != std::exchange(last, x);) {
    x = beforeRounding(x);
    if (isa_and_nonnull<arith::ExtFOp, arith::TruncFOp, BoundOp>(x.getDefiningOp()))
      x = x.getDefiningOp()->getOperand(0);
    else if (auto sum = withConstant<arith::AddFOp>(x); sum && isNegligible(sum->second))
      x = sum->first;
  }
  return x;
}

/// Nothing has shared equal ops yet.
bool areEqual(Value one, Value other, int depth = deepest) {
  Operation *first = one.getDefiningOp();
  Operation *second = other.getDefiningOp();
  if (one == other || !first || !second || depth == 0)
    return one == other;
  auto operandsAgree = [&](Value x, Value y) { return success(areEqual(x, y, depth - 1)); };
  return OperationEquivalence::isEquivalentTo(first, second, operandsAgree, nullptr,
                                              OperationEquivalence::IgnoreLocations);
}

Value beforeSpreading(Value x) {
  for (x = essenceOf(x); isa_and_nonnull<BroadcastOp, ReshapeOp>(x.getDefiningOp());)
    x = essenceOf(x.getDefiningOp()->getOperand(0));
  return x;
}

template <typename Op>
Value operandOf(Value x) {
  auto op = x ? essenceOf(x).getDefiningOp<Op>() : nullptr;
  return op ? op->getOperand(0) : Value();
}

/// The one dimension along which `total` is a sum.
std::optional<int64_t> summedDim(Value total) {
  auto sum = total ? beforeSpreading(total).getDefiningOp<ReduceOp>() : nullptr;
  if (!sum || sum.getKind() != Reduction::Sum)
    return std::nullopt;
  Dims dims = llvm::filter_to_vector(sum.getDims(),
                                     [&](int64_t dim) { return shapeOf(sum.getInput())[dim] > 1; });
  return dims.size() == 1 ? std::optional(dims.front()) : std::nullopt;
}

/// What `x` is the reciprocal of, or null.
Value denominatorOf(Value x) {
  auto quotient = beforeSpreading(x).getDefiningOp<arith::DivFOp>();
  return quotient && splatOf(quotient.getLhs()) == 1.0 ? quotient.getRhs() : Value();
}

bool isNeverNegative(Value x, int depth = deepest) {
  x = essenceOf(x);
  Operation *op = x.getDefiningOp();
  if (std::optional<double> number = splatOf(x))
    return *number >= 0;
  if (!op || depth == 0)
    return false;
  auto holds = [&](Value operand) {
    return !isFloat(operand) || isNeverNegative(operand, depth - 1);
  };
  if (isa<SoftmaxOp, math::ExpOp, math::AbsFOp, math::SqrtOp, arith::UIToFPOp>(op) ||
      (isa<arith::MulFOp>(op) && op->getOperand(0) == op->getOperand(1)))
    return true;
  if (isa<arith::SIToFPOp>(op)) // The count of a mean.
    return rankOf(x) == 0;
  if (isa<arith::MaximumFOp>(op))
    return llvm::any_of(op->getOperands(), holds);
  return (op->hasTrait<Movement>() ||
          isa<arith::AddFOp, arith::MulFOp, arith::DivFOp, arith::MinimumFOp, arith::SelectOp,
              math::Log1pOp, ReduceOp, DropoutOp, SumPoolOp, MaxPoolOp, GatherOp>(op)) &&
         llvm::all_of(op->getOperands(), holds);
}

Expr logarithmOf(Builder &b, Value probabilities) {
  return b.log(b.maximum(probabilities, std::numeric_limits<float>::min()));
}

/// `terms`, divided by their own sum.
std::optional<Logits> normalised(Builder &b, Value terms, Value total) {
  std::optional<int64_t> dim = summedDim(total);
  if (!dim || !isNeverNegative(terms) ||
      !areEqual(essenceOf(terms), essenceOf(beforeSpreading(total).getDefiningOp()->getOperand(0))))
    return std::nullopt;
  Value exponent = operandOf<math::ExpOp>(terms);
  return Logits{exponent ? exponent : logarithmOf(b, terms), *dim};
}

/// The dimension along which `x` has had the logarithm of a sum taken off.
std::optional<int64_t> logNormalisedDim(Value x) {
  if (auto whole = essenceOf(x).getDefiningOp<LogSoftmaxOp>())
    return whole.getDim();
  auto difference = essenceOf(x).getDefiningOp<arith::SubFOp>();
  if (!difference)
    return std::nullopt;
  Value logarithm = beforeSpreading(difference.getRhs());
  // A stable logsumexp adds the maximum back.
  SmallVector<Value> terms{logarithm};
  if (auto sum = logarithm.getDefiningOp<arith::AddFOp>())
    terms = sum->getOperands();
  for (Value term : terms)
    if (std::optional<int64_t> dim = summedDim(operandOf<math::LogOp>(beforeSpreading(term))))
      return dim;
  return std::nullopt;
}

/// Where an op's result has a dimension of one of its operands.
std::optional<int64_t> follow(Operation *op, unsigned operand, int64_t dim) {
  ArrayRef<int64_t> from = shapeOf(op->getOperand(operand));
  ArrayRef<int64_t> to = shapeOf(op->getResult(0));
  if (isa<ReshapeOp>(op) && from[dim] > 1)
    return dimAfterReshape(from, to, dim);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return inverse(transpose.getPermutation())[dim];
  std::optional<FactorRule> rule = factorsOf(op);
  if (rule && rule->operands[operand][dim] != FactorRule::none)
    return dimOfFactor(rule->results[0], rule->operands[operand][dim]);
  return from.size() == to.size() && !isa<ReshapeOp>(op) ? std::optional(dim) : std::nullopt;
}

/// A dimension that `find` gives for an op in the head, as the dimension of `x` that it becomes.
std::optional<int64_t> findDim(Value x, function_ref<std::optional<int64_t>(Value)> find,
                               int depth) {
  Operation *op = x.getDefiningOp();
  if (!op || !isFloat(x) || depth == 0)
    return std::nullopt;
  if (std::optional<int64_t> own = find(x); own || isa<DotOp, ConvolutionOp>(op))
    return own;
  for (OpOperand &operand : op->getOpOperands())
    if (std::optional<int64_t> dim = findDim(operand.get(), find, depth - 1))
      return follow(op, operand.getOperandNumber(), *dim);
  return std::nullopt;
}

std::optional<Logits> exactLogits(Builder &b, Value output) {
  Value x = essenceOf(output);
  Operation *op = x.getDefiningOp();
  if (auto softmax = dyn_cast_or_null<SoftmaxOp>(op))
    return Logits{softmax.getInput(), static_cast<int64_t>(softmax.getDim())};
  if (isa_and_nonnull<arith::DivFOp>(op))
    return normalised(b, op->getOperand(0), op->getOperand(1));
  for (unsigned side = 0; isa_and_nonnull<arith::MulFOp>(op) && side < 2; ++side)
    if (Value total = denominatorOf(op->getOperand(side)))
      return normalised(b, op->getOperand(1 - side), total);
  if (Value exponent = operandOf<math::ExpOp>(x))
    if (std::optional<int64_t> dim = logNormalisedDim(exponent))
      return Logits{exponent, *dim};
  if (!isa_and_nonnull<ReshapeOp, TransposeOp>(op))
    return std::nullopt;
  std::optional<Logits> inner = exactLogits(b, op->getOperand(0));
  std::optional<int64_t> dim = inner ? follow(op, 0, inner->classDim) : std::nullopt;
  if (!dim)
    return std::nullopt;
  Type type = cast<ShapedType>(x.getType()).clone(elementTypeOf(inner->scores));
  return Logits{b.remake(op, inner->scores, type)->getResult(0), *dim};
}

} // namespace

std::optional<Logits> logitsBehindSoftmax(Builder &b, Value output) {
  if (std::optional<Logits> exact = exactLogits(b, output))
    return exact;
  auto classDim = [&](Value x) {
    std::optional<Logits> part = exactLogits(b, x);
    return part ? std::optional(part->classDim) : std::nullopt;
  };
  std::optional<int64_t> dim =
      isNeverNegative(output) ? findDim(output, classDim, deepest) : std::nullopt;
  return dim ? std::optional(Logits{logarithmOf(b, output), *dim}) : std::nullopt;
}

Value logitsBehindSigmoid(Builder &b, Value output) {
  Value x = output;
  while (Value moved = operandOf<ReshapeOp>(x))
    x = moved;
  Value denominator = countOf(beforeSpreading(x)) == countOf(x) ? denominatorOf(x) : Value();
  auto sum = denominator ? withConstant<arith::AddFOp>(denominator) : std::nullopt;
  Value exponent = sum && sum->second == 1 ? operandOf<math::ExpOp>(sum->first) : Value();
  return exponent ? b.reshape(b.negate(exponent), shapeOf(output)) : Value();
}

bool isExponential(Value output) {
  SetVector<Value> head(llvm::from_range, ArrayRef(output));
  for (size_t next = 0; next < head.size() && (next > 0 || isNeverNegative(output)); ++next) {
    Operation *op = head[next].getDefiningOp();
    if (isa_and_nonnull<SoftmaxOp, math::ExpOp>(op))
      return true;
    if (op && isFloat(head[next]) && isNeverNegative(head[next]) &&
        !isa<math::AbsFOp, math::SqrtOp>(op))
      head.insert_range(op->getOperands());
  }
  return false;
}

std::optional<int64_t> featureDimOf(Value output) {
  return findDim(
      output,
      [](Value x) -> std::optional<int64_t> {
        if (x.getDefiningOp<ConvolutionOp>())
          return 1;
        auto product = x.getDefiningOp<DotOp>();
        Einsum formula = product ? product.getEinsum() : Einsum();
        size_t dim = formula.result.find_last_not_of(formula.lhs);
        return dim == std::string::npos ? std::nullopt : std::optional<int64_t>(dim);
      },
      deepest);
}

bool passesThroughLayer(Value from, Value to) {
  DenseSet<Value> after{from}, afterLayer;
  for (Operation &op : *to.getParentBlock()) {
    auto reads = [&](const DenseSet<Value> &values) {
      return llvm::count_if(op.getOperands(), [&](Value x) { return values.contains(x); });
    };
    if (reads(afterLayer) > 0 || (isa<DotOp, ConvolutionOp>(op) && reads(after) == 1))
      afterLayer.insert_range(op.getResults());
    if (reads(after) > 0)
      after.insert_range(op.getResults());
  }
  return afterLayer.contains(to);
}

} // namespace acc
