// Ops that compute. Whatever combines entries along a padded dimension, be it in the op or in its
// gradient, first has the padding masked.

#include "Bounder.h"

#include "acc/IR/Scan.h"

#include <cmath>

namespace acc {

namespace {

double identityOf(Reduction kind) {
  if (kind == Reduction::Max || kind == Reduction::Min)
    return kind == Reduction::Max ? -HUGE_VAL : HUGE_VAL;
  return kind == Reduction::Sum ? 0 : 1;
}

/// For an op that goes along a dimension: the entry that leaves the real ones' results alone.
std::optional<double> neutralEntryOf(Operation *op) {
  if (isa<SoftmaxOp, LogSoftmaxOp, CrossEntropyOp>(op))
    return -HUGE_VAL;
  if (auto cumulate = dyn_cast<CumulateOp>(op))
    return identityOf(cumulate.getKind());
  if (auto sort = dyn_cast<SortOp>(op))
    return sort.getDescending() ? -HUGE_VAL : isFloat(sort.getInput()) ? NAN : HUGE_VAL;
  return std::nullopt;
}

Type typeLike(Value old, ArrayRef<PaddedDim> dims) {
  return RankedTensorType::get(sizesOf(dims), elementTypeOf(old));
}

SmallVector<Value> valuesOf(ArrayRef<Padded> all) {
  return llvm::map_to_vector(all, std::mem_fn(&Padded::value));
}

} // namespace

SmallVector<std::optional<PaddedDim>> Bounder::layOutFactors(Operation *op,
                                                             const FactorRule &rule) const {
  SmallVector<std::optional<PaddedDim>> layouts(rule.factors.size());
  Shape costs(rule.factors.size(), -1);
  for (auto [operand, factors] : llvm::zip(op->getOperands(), rule.operands)) {
    auto broadcast = sourceOf(operand).getDefiningOp<BroadcastOp>();
    for (auto [dim, factor, layout] : llvm::enumerate(factors, dimsOf(operand))) {
      if (factor == FactorRule::none || !layout.varies())
        continue;
      if (rule.factors[factor].size != shapeOf(operand)[dim])
        refuse(op, "it divides a size that varies");
      int64_t cost = !isRemade(operand) ? countOf(operand)
                     : broadcast && !isUniformAlong(broadcast, static_cast<int64_t>(dim))
                         ? countOf(broadcast.getInput())
                         : 0;
      if (cost > costs[factor]) {
        costs[factor] = cost;
        layouts[factor] = layout;
      }
    }
  }
  for (auto [result, factors] : llvm::zip(op->getResults(), rule.results))
    for (auto [factor, layout] : llvm::zip(factors, declaredDims(result)))
      if (factor != FactorRule::none && !layouts[factor] && layout.varies())
        layouts[factor] = layout;
  return layouts;
}

void Bounder::visitByFactors(Operation *op) {
  std::optional<FactorRule> rule = factorsOf(op);
  if (!rule)
    refuse(op, "it has no rule for padding");
  SmallVector<std::optional<PaddedDim>> layouts = layOutFactors(op, *rule);
  bool indexes = isa<GatherOp, ScatterOp>(op);
  auto isSummedInGradient = [&](int64_t factor) {
    return llvm::any_of(llvm::zip(op->getOperands(), rule->operands), [&](auto pair) {
      return active.contains(std::get<0>(pair)) && !llvm::is_contained(std::get<1>(pair), factor);
    });
  };

  SmallVector<Padded> operands;
  for (auto [index, operand, factors] : llvm::enumerate(op->getOperands(), rule->operands)) {
    PaddedDims dims = dimsOf(operand);
    for (auto [dim, factor] : llvm::zip(dims, factors)) {
      if (factor != FactorRule::none && layouts[factor] && !dim.varies() && !isRemade(operand))
        refuse(op, "it joins a size that varies with one that does not");
      if (factor != FactorRule::none && layouts[factor])
        dim = *layouts[factor];
      else if (isa<SortOp, CrossEntropyOp>(op))
        dim = withoutGaps(dim);
    }
    Padded &x = operands.emplace_back(get(operand, dims));
    bool holdsIndices =
        (indexes || isa<CrossEntropyOp>(op)) && index >= (isa<ScatterOp>(op) ? 2 : 1);
    for (int64_t dim : varyingDims(dims)) {
      int64_t factor = factors[dim];
      std::optional<double> fill;
      if (factor == FactorRule::none) {
        fill = neutralEntryOf(op);
        if (!fill && !indexes)
          refuse(op, "it has no rule for padding");
      } else if (std::optional<Reduction> kind = rule->factors[factor].reduction) {
        fill = identityOf(*kind);
      } else if (isa<RoutedDotOp>(op) && index == 2) {
        fill = -1; // No expert spends time on it.
      } else if (holdsIndices || isContraction(op)) {
        // A product's gradient sums over it, fp8 scales by its largest, and a CPU skips zeros.
        fill = 0;
      }
      if (fill)
        x = b.masked(std::move(x), dim, fill);
    }
  }
  if (indexes) {
    Padded *indices = &operands[isa<ScatterOp>(op) ? 2 : 1];
    for (auto [factor, dim] : llvm::zip(rule->operands[0], operands[0].dims))
      if (factor == FactorRule::none && (indices++, !dim.isPlain()))
        indices[-1].value = b.placesOf(b(indices[-1].value), dim);
  }

  SmallVector<PaddedDims> results;
  SmallVector<Type> types;
  for (auto [result, factors] : llvm::zip(op->getResults(), rule->results)) {
    PaddedDims &dims = results.emplace_back(declaredDims(result));
    for (auto [index, dim, factor] : llvm::enumerate(dims, factors)) {
      if (factor != FactorRule::none && layouts[factor])
        dim = *layouts[factor];
      else if (factor == FactorRule::none && isa<SortOp>(op) && dim.varies())
        dim = PaddedDim::plain(operands[0].dims[index].size(), dim.variable);
      else if (factor == FactorRule::none && !isa<SortOp>(op))
        dim = operands[0].dims[index];
    }
    types.push_back(typeLike(result, dims));
  }
  Operation *made = b.remake(op, valuesOf(operands), types);
  for (auto [old, value, dims, factors] :
       llvm::zip(op->getResults(), made->getResults(), results, rule->results)) {
    Dims summed = llvm::filter_to_vector(varyingDims(dims), [&](int64_t dim) {
      return factors[dim] == FactorRule::none ? !indexes : isSummedInGradient(factors[dim]);
    });
    define(old, b.masked({value, dims, active.contains(old)}, summed, std::nullopt));
  }
}

/// Its definition takes the mean of the real entries.
void Bounder::visitNormalize(NormalizeOp op) {
  if (!dimsOf(op.getInput()).back().varies())
    return visitByFactors(op);
  OpBuilder::InsertPoint place = b.saveInsertionPoint();
  Operation *before = op->getPrevNode();
  Builder inExample(op);
  SmallVector<Value> results = op.decompose(inExample);
  auto first = before ? std::next(before->getIterator()) : op->getBlock()->begin();
  for (Operation *part :
       llvm::to_vector(llvm::make_pointer_range(llvm::make_range(first, op->getIterator())))) {
    if (op->getParentOp() == function)
      b.setInsertionPoint(part);
    visit(part);
  }
  b.restoreInsertionPoint(place);
  for (auto [old, result] : llvm::zip(op->getResults(), results))
    define(old, get(result));
}

/// Each real element keeps the random number that it has without padding.
void Bounder::visitDropout(DropoutOp op) {
  Padded x = get(op.getInput());
  SmallVector<Digit> digits = digitsOf(x.dims);
  auto extents = llvm::map_to_vector(digits, [&](Digit one) -> Value { return b.extentOf(one); });
  Expr split = b.reshape(x.value, llvm::map_to_vector(digits, std::mem_fn(&Digit::size)));
  if (int64_t variable = ownVariable(op); variable == noVariable) {
    split = b.make<DropoutOp>(split, op.getProbabilityAttr(), op.getStreamAttr(), extents);
  } else {
    Expr rate = b.variable(variable, b.getF32Type());
    Expr key = b.broadcastTo(b.randomKey(static_cast<int64_t>(op.getStream())), shapeOf(split));
    Expr uniform = b.make<RandomOp>(RankedTensorType::get(shapeOf(split), b.getF32Type()), key,
                                    b.linearIndex(shapeOf(split), extents));
    Expr scale = b.convert(b.select(rate < 1.0, 1.0 / (1.0 - rate), 0.0), elementTypeOf(split));
    split = b.select(uniform >= rate, split * scale, 0.0);
  }
  define(op, {b.reshape(split, shapeOf(x.value)), x.dims});
}

/// Zeros in the padding are what the windows would read beyond the edge.
void Bounder::visitConvolution(ConvolutionOp op) {
  bool isTransposed = op.getComputed() == ConvolutionPart::Input;
  Value data = op->getOperand(isTransposed ? 1 : 0), filter = op->getOperand(isTransposed ? 0 : 1);
  PaddedDims from = dimsOf(data), to = declaredDims(op->getOpResult(0));
  if (op.getComputed() == ConvolutionPart::Filter || !varyingDims(dimsOf(filter)).empty())
    refuse(op, "the size of its filter varies");
  Shape shape = sizesOf(to);
  to[0] = from[0];
  shape[0] = from[0].size();
  Dims space = dimRange(2, rankOf(op));
  for (auto [dim, stride, dilation, padding] :
       llvm::zip(space, op.getStrides(), op.getDilations(), op.getPadding())) {
    if (!from[dim].varies() && !to[dim].varies())
      continue;
    from[dim] = withoutGaps(from[dim]);
    int64_t lost = dilation * (shapeOf(filter)[dim] - 1) - 2 * padding;
    shape[dim] = isTransposed ? from[dim].size() * stride + lost
                              : (from[dim].size() - lost - 1) / stride + 1;
    if (to[dim].varies())
      to[dim] = PaddedDim::plain(shape[dim], to[dim].variable);
  }
  Padded x = b.masked(get(data, from), varyingDims(from), 0);
  SmallVector<Value> operands{x.value, get(filter).value};
  if (isTransposed)
    std::swap(operands[0], operands[1]);
  Value y = b.remake(op, operands, op.getType().clone(shape))->getResult(0);
  y = b.slice(y, Shape(shape.size(), 0), sizesOf(to));
  define(op, b.masked({y, to, active.contains(op)}, varyingDims(to), std::nullopt));
}

void Bounder::visitPool(Operation *op, double fill) {
  PaddedDims from = dimsOf(op->getOperand(0)), to = declaredDims(op->getOpResult(0));
  Dims sliding;
  for (auto [dim, factor] : llvm::enumerate(cast<Factorable>(op).factors().operands[0])) {
    if (factor != FactorRule::none && from[dim].variable == to[dim].variable) {
      to[dim] = from[dim];
    } else {
      from[dim] = withoutGaps(from[dim]);
      sliding.push_back(static_cast<int64_t>(dim));
    }
  }
  Padded x = b.masked(get(op->getOperand(0), from), sliding, fill);
  auto types = llvm::map_to_vector(op->getResults(), [&](Value old) { return typeLike(old, to); });
  for (auto [old, value] : llvm::zip(op->getResults(), b.remake(op, x.value, types)->getResults()))
    define(old, b.masked({value, to, active.contains(old)}, sliding, std::nullopt));
}

/// The padding of its gradient is zero, or a scaled loss would seem to overflow.
void Bounder::visitVariable(VariableOp op) {
  Padded x = get(op.getInput());
  x.value = unmasked[op] = b.make<VariableOp>(x.value, op.getNumber());
  x.isActive = true;
  define(op, b.masked(x, varyingDims(x.dims), std::nullopt));
}

void Bounder::visitBackward(BackwardOp op) {
  SmallVector<Value> outputs, seeds, variables;
  for (auto [output, seed] : llvm::zip(op.getOutputs(), op.getSeeds())) {
    outputs.push_back(get(output).value);
    seeds.push_back(get(seed, dimsOf(output)).value);
  }
  for (Value variable : op.getVariables())
    variables.push_back(unmasked.lookup_or(variable, get(variable).value));
  auto made = BackwardOp::create(b, ValueRange(variables).getTypes(), outputs, seeds, variables);
  for (auto [old, gradient, variable] :
       llvm::zip(op.getGradients(), made.getGradients(), op.getVariables()))
    define(old, {gradient, dimsOf(variable)});
}

/// A turn beyond the real ones leaves the carried values as they are. It repeats the first entries,
/// so that its derivatives are finite, and its gradients zero.
void Bounder::visitScan(ScanOp op) {
  int64_t variable = ownVariable(op);
  auto turns = PaddedDim::plain(variable == noVariable ? turnsOf(op) : bounds[variable], variable);
  SmallVector<Padded> inits, sequences;
  for (auto [init, result] : llvm::zip(op.getInits(), op->getResults()))
    inits.push_back(get(init, declaredDims(result)));
  for (Value sequence : op.getSequences()) {
    PaddedDims dims = dimsOf(sequence);
    dims[0] = turns;
    Value &entries = sequences.emplace_back(get(sequence, dims)).value;
    if (!turns.varies())
      continue;
    Value first = b.sliceDim(entries, 0, 0, 1);
    entries = b.select(b.isReal(shapeOf(entries), 0, b.extentOf(turns)), entries,
                       isFloat(first) ? b.stopGradient(first) : first);
  }
  SmallVector<Value> stepped = valuesOf(sequences);
  if (turns.varies())
    stepped.push_back(b.isReal(turns.size(), 0, b.extentOf(turns)));
  for (auto [capture, invariant] : llvm::zip(op.getCaptures(), op.getInvariants())) {
    sources[capture] = sourceOf(invariant);
    PaddedDims dims = dimsOf(invariant);
    padded[capture].dims = dims;
  }

  auto turn = [&](ValueRange carried, ValueRange entries) {
    for (auto [old, value, init] : llvm::zip(op.getCarried(), carried, inits))
      define(old, {value, init.dims});
    for (auto [old, value, sequence] : llvm::zip(op.getEntries(), entries, sequences))
      define(old, {value, PaddedDims(llvm::drop_begin(sequence.dims))});
    for (Operation &inner : llvm::make_early_inc_range(op.getBody()->without_terminator()))
      visit(&inner);
    SmallVector<Value> yielded;
    for (auto [next, value, init] : llvm::zip(op.getNextCarried(), carried, inits)) {
      Value updated = get(next, init.dims).value;
      yielded.push_back(turns.varies() ? b.select(entries.back(), updated, value) : updated);
    }
    for (Value output : op.getOutputs())
      yielded.push_back(get(output).value);
    return yielded;
  };
  ScanOp made = buildScan(b, turns.size(), valuesOf(inits), stepped, op.getReverse(), turn);
  for (auto [old, value, init] : llvm::zip(op.getFinals(), made.getFinals(), inits))
    define(old, {value, init.dims});
  for (auto [old, value, output] : llvm::zip(op.getStacks(), made.getStacks(), op.getOutputs())) {
    PaddedDims dims = dimsOf(output);
    dims.insert(dims.begin(), turns);
    define(old, b.masked({value, dims, active.contains(old)}, Dims{0}, std::nullopt));
  }
}

} // namespace acc
