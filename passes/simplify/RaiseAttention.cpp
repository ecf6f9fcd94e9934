#include "../Rewriting.h"
#include "MaskLimits.h"

#include "acc/IR/Evaluate.h"

#include <cmath>
#include <map>

namespace acc {

#define GEN_PASS_DEF_RAISEATTENTION
#include "acc/Passes/Passes.h.inc"

namespace {

// Scores are [batch, heads, queries, keys].
constexpr int64_t queryDim = 2;
constexpr int64_t keyDim = 3;
/// A score lowered by this much has no weight left in fp32.
constexpr double masksOut = -1e4;

/// Takes constant multipliers and divisors off `value`, and collects them in `scale`.
Value withoutScale(Value value, double &scale) {
  for (;;) {
    auto divide = value.getDefiningOp<arith::DivFOp>();
    if (auto product = withConstant<arith::MulFOp>(value)) {
      scale *= product->second;
      value = product->first;
    } else if (divide && splatOf(divide.getRhs())) {
      scale /= *splatOf(divide.getRhs());
      value = divide.getLhs();
    } else {
      return value;
    }
  }
}

/// The extents of the padded dimensions of attention's tensors, by their letters in a product.
struct Extents : std::map<char, Value> {
  /// Takes the masks off `value`, whose dimensions are `letters`, and notes their extents.
  Value unmask(Value value, StringRef letters) {
    while (auto mask = value.getDefiningOp<MaskOp>()) {
      emplace(letters[mask.getDim()], mask.getExtent());
      value = mask.getInput();
    }
    return value;
  }
  Value of(char letter) const { return contains(letter) ? at(letter) : Value(); }
};

Value withoutMasks(Value value) {
  while (auto mask = value.getDefiningOp<MaskOp>())
    value = mask.getInput();
  return value;
}

/// `x`, whose dimensions are `letters`, with them in the order `wanted`.
Value arrange(Builder &b, Value x, StringRef letters, ArrayRef<char> wanted) {
  Dims order;
  for (char letter : wanted)
    order.push_back(static_cast<int64_t>(letters.find(letter)));
  return b.transpose(x, order);
}

bool hasLetters(StringRef letters, ArrayRef<char> wanted) {
  return letters.size() == wanted.size() &&
         llvm::all_of(wanted, [&](char letter) { return letters.contains(letter); });
}

/// A tensor whose heads are fewer heads, each repeated: the broadcast that repeats them.
BroadcastOp repeatedHeads(Value x, int64_t headDim) {
  auto reshape = x.getDefiningOp<ReshapeOp>();
  auto broadcast = reshape ? reshape.getInput().getDefiningOp<BroadcastOp>() : nullptr;
  if (!broadcast || rankOf(broadcast) != 5 || !isUniformAlong(broadcast, headDim + 1))
    return {};
  ArrayRef<int64_t> shape = shapeOf(broadcast);
  bool mergesHeads = shape.take_front(headDim) == shapeOf(x).take_front(headDim) &&
                     shape.drop_front(headDim + 2) == shapeOf(x).drop_front(headDim + 1);
  return mergesHeads ? broadcast : nullptr;
}

/// k or v, on its way to [batch, keys, heads, width].
struct KeyOperand {
  Value value;
  std::string letters;
  SmallVector<char> wanted;

  /// Looks through a transpose, beyond which repeated heads may show.
  void skipTranspose(Builder &b) {
    // Exporters merge the batch with the heads in order to swap the last two dimensions.
    auto split = value.getDefiningOp<ReshapeOp>();
    auto swap = split ? split.getInput().getDefiningOp<TransposeOp>() : nullptr;
    if (swap && swap.getPermutation() == ArrayRef<int64_t>{0, 2, 1} &&
        shapeOf(swap).take_back(2) == shapeOf(value).take_back(2)) {
      value = b.reshape(swap.getInput(), pick(shapeOf(value), {0, 1, 3, 2}));
      std::swap(letters[2], letters[3]);
    }
    if (auto transpose = value.getDefiningOp<TransposeOp>()) {
      for (auto [letter, dim] : llvm::zip(std::string(letters), transpose.getPermutation()))
        letters[dim] = letter;
      value = transpose.getInput();
    }
  }
  int64_t headDim() const { return static_cast<int64_t>(letters.find(wanted[2])); }
  int64_t repeats() const {
    BroadcastOp broadcast = repeatedHeads(value, headDim());
    return broadcast ? shapeOf(broadcast)[headDim() + 1] : 1;
  }
  void dropRepeats(Builder &b) {
    Shape shape = withSize(shapeOf(value), headDim(), shapeOf(value)[headDim()] / repeats());
    value = b.reshape(b.sliceDim(repeatedHeads(value, headDim()), headDim() + 1, 0, 1), shape);
  }
};

/// Whether the mask is "key <= query" written out, as an exporter leaves it that folds constants.
bool isWrittenTriangle(Value mask, int64_t query, int64_t key) {
  DenseElementsAttr elements;
  if (!matchPattern(mask, m_Constant(&elements)) || elements.isSplat())
    return false;
  bool matches = true;
  auto element = elements.value_begin<bool>();
  forEachIndex(shapeOf(mask), [&](ArrayRef<int64_t> index) {
    matches &= *element++ == (index[key] <= index[query]);
  });
  return matches;
}

/// Rebuilds a mask without its terms "key <= query". `query` and `key` are its own dimensions.
Value withoutCausalTerms(Builder &b, Value mask, int64_t query, int64_t key, bool &found) {
  auto isIota = [](Value value, int64_t dim) {
    auto iota = value.getDefiningOp<IotaOp>();
    return iota && static_cast<int64_t>(iota.getDim()) == dim;
  };
  if (auto compare = mask.getDefiningOp<arith::CmpIOp>()) {
    bool atMost = compare.getPredicate() == arith::CmpIPredicate::sle;
    if ((!atMost && compare.getPredicate() != arith::CmpIPredicate::sge) ||
        !isIota(compare.getLhs(), atMost ? key : query) ||
        !isIota(compare.getRhs(), atMost ? query : key))
      return mask;
    found = true;
    return b.fullLike(mask, 1);
  }
  if (isWrittenTriangle(mask, query, key)) {
    found = true;
    return b.fullLike(mask, 1);
  }
  if (auto both = mask.getDefiningOp<arith::AndIOp>()) {
    Value first = withoutCausalTerms(b, both.getLhs(), query, key, found);
    return b.logicalAnd(first, withoutCausalTerms(b, both.getRhs(), query, key, found));
  }
  if (auto broadcast = mask.getDefiningOp<BroadcastOp>()) {
    std::optional<int64_t> innerQuery = dimOfFactor(broadcast.getDims(), query);
    std::optional<int64_t> innerKey = dimOfFactor(broadcast.getDims(), key);
    if (innerQuery && innerKey)
      return b.broadcast(withoutCausalTerms(b, broadcast.getInput(), *innerQuery, *innerKey, found),
                         shapeOf(mask), broadcast.getDims());
  }
  if (auto reshape = mask.getDefiningOp<ReshapeOp>()) {
    auto inner = [&](int64_t dim) {
      return dimAfterReshape(shapeOf(mask), shapeOf(reshape.getInput()), dim);
    };
    if (inner(query) && inner(key))
      return b.reshape(withoutCausalTerms(b, reshape.getInput(), *inner(query), *inner(key), found),
                       shapeOf(mask));
  }
  return mask;
}

/// `x` with size 1 along the batch and the heads, where it does not vary with them.
Value shareAcrossHeads(Builder &b, Value x) {
  Shape shape(shapeOf(x));
  for (int64_t dim : {0, 1})
    shape[dim] = isUniformAlong(x, dim) ? 1 : shape[dim];
  return b.slice(x, Shape(4, 0), shape);
}

/// The opposite mask, in a form in which shared heads and causal terms still show.
Value negated(Builder &b, Value mask) {
  if (auto broadcast = mask.getDefiningOp<BroadcastOp>())
    return b.broadcast(negated(b, broadcast.getInput()), shapeOf(mask), broadcast.getDims());
  if (auto reshape = mask.getDefiningOp<ReshapeOp>())
    return b.reshape(negated(b, reshape.getInput()), shapeOf(mask));
  if (auto compare = mask.getDefiningOp<arith::CmpIOp>())
    return b.make<arith::CmpIOp>(arith::invertPredicate(compare.getPredicate()), compare.getLhs(),
                                 compare.getRhs());
  return b.logicalNot(mask);
}

bool isLong(ArrayRef<int64_t> scores) {
  return std::min(scores[queryDim], scores[keyDim]) >= shortestLimited;
}

/// What stands between the product of q and k and the softmax.
struct Scores {
  DotOp product;
  double scale = 1;
  /// Added to the scores.
  Value bias;
  /// Or: where this is false, the scores are lowered by `fill`.
  Value keep;
  double fill = 0;
  /// Whether they are replaced by it instead, and whether that is where `keep` is true.
  bool replaces = false, isNegated = false;
  /// What `lowerMask` may make of `keep`, in place of a bias.
  std::optional<Limits> limits;

  static std::optional<Scores> match(Value value) {
    Scores scores;
    if (auto add = value.getDefiningOp<arith::AddFOp>()) {
      double ignored = 1;
      unsigned side =
          withoutMasks(withoutScale(add.getLhs(), ignored)).getDefiningOp<DotOp>() ? 0 : 1;
      value = add.getOperand(side);
      scores.bias = add.getOperand(1 - side);
    } else if (auto select = value.getDefiningOp<arith::SelectOp>()) {
      scores.isNegated = splatOf(select.getTrueValue()).has_value();
      value = scores.isNegated ? select.getFalseValue() : select.getTrueValue();
      scores.keep = select.getCondition();
      scores.fill = splatOf(select.getOperand(scores.isNegated ? 1 : 2)).value_or(0);
      scores.replaces = true;
      if (scores.fill > masksOut)
        return std::nullopt;
    }
    scores.product = withoutMasks(withoutScale(value, scores.scale)).getDefiningOp<DotOp>();
    return scores.product && scores.product->hasOneUse() ? std::optional(scores) : std::nullopt;
  }

  /// Recognises a bias that is a boolean mask in disguise.
  void findMask(Builder &b) {
    if (isNegated)
      keep = negated(b, keep);
    Value source = bias;
    while (source && isa_and_nonnull<BroadcastOp, ReshapeOp>(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    auto select = source ? source.getDefiningOp<arith::SelectOp>() : nullptr;
    if (!select || splatOf(select.getTrueValue()) != 0.0 ||
        splatOf(select.getFalseValue()).value_or(0) > masksOut)
      return;
    std::function<Value(Value)> moveAlike = [&](Value moved) -> Value {
      if (moved == source)
        return select.getCondition();
      Operation *op = moved.getDefiningOp();
      Type type = cast<ShapedType>(moved.getType()).clone(b.getI1Type());
      return b.remake(op, moveAlike(op->getOperand(0)), type)->getResult(0);
    };
    keep = moveAlike(std::exchange(bias, {}));
    fill = *splatOf(select.getFalseValue());
  }

  /// Turns the mask into limits or a bias, and the returned causal flag. `zeroesEmptyRows` says
  /// that the graph gives a query with no key no weights, as PyTorch's fused attention does;
  /// otherwise such a query weighs all keys, later ones too.
  bool lowerMask(Builder &b, bool zeroesEmptyRows, Value queryCount, Value keyCount) {
    bool causal = false;
    Value rest = keep;
    if (keep && shapeOf(keep)[queryDim] == shapeOf(keep)[keyDim])
      rest = withoutCausalTerms(b, keep, queryDim, keyDim, causal);
    bool hidesPadding = keyCount && !(causal && queryCount == keyCount);
    if (keep && (splatOf(rest) != 1.0 || hidesPadding) && isLong(shapeOf(keep))) {
      // A triangle that is written out is no formula.
      Expr key = b.iota(shapeOf(keep), keyDim);
      Value mask = causal ? b.logicalAnd(rest, key <= b.iota(shapeOf(keep), queryDim)) : keep;
      limits = limitsOf(b, mask, /*needsOwnKey=*/!zeroesEmptyRows, queryCount, keyCount);
    }
    if (limits)
      return causal;
    causal = causal && (zeroesEmptyRows || splatOf(rest) == 1.0);
    keep = causal ? rest : keep;
    if (keep && splatOf(keep) != 1.0) {
      // Still finite in bf16.
      constexpr double lowestFinite = -1e38;
      bias = b.select(shareAcrossHeads(b, keep), 0.0,
                      zeroesEmptyRows ? -HUGE_VAL : std::max(fill, lowestFinite));
    } else if (bias) {
      bias = shareAcrossHeads(b, bias);
    }
    return causal;
  }
};

/// The input of select(isnan(x), 0, x).
Value beforeNanGuard(Value value) {
  auto select = value.getDefiningOp<arith::SelectOp>();
  auto test = select ? select.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  Value x = test ? select.getFalseValue() : Value();
  return test && test.getPredicate() == arith::CmpFPredicate::UNE && test.getLhs() == x &&
                 test.getRhs() == x && splatOf(select.getTrueValue()) == 0.0
             ? x
             : Value();
}

LogicalResult raiseAttention(DotOp op, PatternRewriter &rewriter) {
  Extents outer;
  Value factor = outer.unmask(op.getLhs(), op.getEinsum().lhs);
  Value weights = beforeRounding(factor);
  auto dropout = weights.getDefiningOp<DropoutOp>();
  // 16-bit models cast the weights back, which a fused attention may skip.
  weights = beforeRounding(dropout ? dropout.getInput() : weights);
  Value guarded = beforeNanGuard(weights);
  auto softmax =
      withoutMasks(beforeRounding(guarded ? guarded : weights)).getDefiningOp<SoftmaxOp>();
  if (!softmax || rankOf(softmax) != 4 || softmax.getDim() != keyDim || rankOf(op) != 4 ||
      !elementTypeOf(softmax).isF32() || !factor.hasOneUse() || countOf(op) == 0)
    return failure();
  std::optional<Scores> scores = Scores::match(withoutMasks(softmax.getInput()));
  if (!scores)
    return failure();

  Einsum first = scores->product.getEinsum();
  Einsum second = op.getEinsum();
  auto widthLetter = [](StringRef letters, StringRef scoreLetters) {
    size_t at = letters.find_first_not_of(scoreLetters);
    return at == StringRef::npos ? '?' : letters[at];
  };
  auto order = [](StringRef scoreLetters, int64_t length, char width) {
    return SmallVector<char>{scoreLetters[0], scoreLetters[length], scoreLetters[1], width};
  };
  char width = widthLetter(first.lhs, first.result);
  char valueWidth = widthLetter(second.rhs, second.lhs);
  SmallVector<char> queryOrder = order(first.result, queryDim, width);
  SmallVector<char> outputOrder = order(second.lhs, queryDim, valueWidth);
  Extents inner;
  Value query = inner.unmask(scores->product.getLhs(), first.lhs);
  KeyOperand k{inner.unmask(scores->product.getRhs(), first.rhs), first.rhs,
               order(first.result, keyDim, width)};
  KeyOperand v{outer.unmask(op.getRhs(), second.rhs), second.rhs,
               order(second.lhs, keyDim, valueWidth)};
  Value keyCount = outer.of(second.lhs[keyDim]);
  Value queryCount = outer.of(second.lhs[queryDim]);
  if (!hasLetters(first.lhs, queryOrder) || !hasLetters(k.letters, k.wanted) ||
      !hasLetters(v.letters, v.wanted) || !hasLetters(second.result, outputOrder) ||
      countOf(k.value) != countOf(v.value) || inner.contains(width) || outer.contains(valueWidth))
    return failure();

  Builder b(softmax.getLoc(), rewriter);
  Value q = arrange(b, withoutScale(query, scores->scale), first.lhs, queryOrder);
  k.value = withoutScale(k.value, scores->scale);
  k.skipTranspose(b);
  v.skipTranspose(b);
  if (k.repeats() > 1 && k.repeats() == v.repeats()) {
    k.dropRepeats(b);
    v.dropRepeats(b);
  }
  scores->findMask(b);
  bool causal = scores->lowerMask(b, static_cast<bool>(guarded), queryCount, keyCount);
  // Scores that are all replaced do not depend on the query, as they would under a bias.
  if (scores->replaces && scores->bias && !guarded) {
    Value keep = shareAcrossHeads(b, scores->keep);
    Value hasKey =
        b.reduce(Reduction::Max, keyCount ? b.mask(keep, keyDim, keyCount, 0) : keep, keyDim);
    q = b.select(b.broadcast(hasKey, shapeOf(q), {0, 2, 1}), q, 0.0);
  }

  Shape heads(shapeOf(softmax).take_front(2));
  Value keys;
  if (dropout) {
    // An odd multiplier spreads neighbouring heads over both halves of the key.
    Expr head = b.convert(b.linearIndex(heads), b.getI64Type());
    head = head * b.integer(static_cast<int64_t>(0x9e3779b97f4a7c15));
    keys = head + b.randomKey(static_cast<int64_t>(dropout.getStream()));
  }
  Value keyTensor = arrange(b, k.value, k.letters, k.wanted);
  Value valueTensor = arrange(b, v.value, v.letters, v.wanted);
  // Padding must be finite, and a real query must give its keys no weight.
  if (keyCount) {
    keyTensor = b.mask(keyTensor, 1, keyCount, 0);
    valueTensor = b.mask(valueTensor, 1, keyCount, 0);
    bool needsMask = !scores->bias && !scores->limits && !(causal && queryCount == keyCount);
    if (needsMask && isLong(shapeOf(softmax)))
      scores->limits =
          limitsOf(b, b.full(shapeOf(softmax), b.getI1Type(), 1), false, queryCount, keyCount);
    else if (needsMask)
      scores->bias = b.full({1, 1, shapeOf(q)[1], shapeOf(keyTensor)[1]}, b.getF32Type(), 0);
  }
  if (queryCount)
    q = b.mask(q, 1, queryCount, 0);
  if (queryCount && scores->bias)
    scores->bias = b.mask(scores->bias, queryDim, queryCount, -HUGE_VAL);
  if (keyCount && scores->bias)
    scores->bias = b.mask(scores->bias, keyDim, keyCount, -HUGE_VAL);
  auto attention =
      AttentionOp::create(b, q.getType(), softmax.getType().clone(shapeOf(softmax).drop_back()), q,
                          keyTensor, valueTensor, scores->bias, keys,
                          scores->limits ? scores->limits->list() : SmallVector<Value>(),
                          APFloat(static_cast<float>(scores->scale)), causal,
                          dropout ? dropout.getProbability() : APFloat(0.0F));
  Value result = attention.getResult();
  if (queryCount)
    result = b.mask(result, 1, queryCount, std::nullopt);
  rewriter.replaceOp(
      op, arrange(b, result, StringRef(outputOrder.data(), 4), ArrayRef(second.result.data(), 4)));
  return success();
}

struct RaiseAttention : impl::RaiseAttentionBase<RaiseAttention> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(raiseAttention);
    if (failed(rewriteToFixedPoint(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
