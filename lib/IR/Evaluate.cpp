#include "acc/IR/Evaluate.h"

#include "llvm/Support/CheckedArithmetic.h"

namespace acc {

namespace {

/// Constants up to this size fold as they are built: shapes and axes do, tables do not.
constexpr int64_t largestFoldedCount = 16;
/// `intervalOf` looks at this many ops.
constexpr int mostIntervalVisits = 200;

/// Evaluation reads no operand of `step.extent`, and only the input of `step.bound`.
OperandRange neededOperands(Operation *op) {
  size_t count = isa<ExtentOp>(op) ? 0 : isa<BoundOp>(op) ? 1 : op->getNumOperands();
  return op->getOperands().take_front(count);
}

std::optional<Interval> intervalWithin(Value value, int &visits);

std::optional<Interval> hull(ValueRange values, int &visits) {
  std::optional<Interval> all;
  for (Value value : values) {
    std::optional<Interval> one = intervalWithin(value, visits);
    if (!one)
      return std::nullopt;
    all = all ? Interval{std::min(all->least, one->least), std::max(all->most, one->most)} : one;
  }
  return all;
}

/// Bounds of a binary op that is monotonic in each operand, from its four corners.
std::optional<Interval> corners(Operation *op, int &visits,
                                function_ref<std::optional<int64_t>(int64_t, int64_t)> apply) {
  std::optional<Interval> x = intervalWithin(op->getOperand(0), visits);
  std::optional<Interval> y = x ? intervalWithin(op->getOperand(1), visits) : x;
  if (!x || !y)
    return std::nullopt;
  Interval result{INT64_MAX, INT64_MIN};
  for (int64_t a : {x->least, x->most}) {
    for (int64_t b : {y->least, y->most}) {
      std::optional<int64_t> corner = apply(a, b);
      if (!corner ||
          !llvm::isIntN(elementTypeOf(op->getResult(0)).getIntOrFloatBitWidth(), *corner))
        return std::nullopt;
      result = {std::min(result.least, *corner), std::max(result.most, *corner)};
    }
  }
  return result;
}

std::optional<Interval> intervalWithin(Value value, int &visits) {
  DenseElementsAttr elements;
  if (matchPattern(value, m_Constant(&elements)) && !elements.empty()) {
    SmallVector<int64_t> all = integersOf(
        elements.isSplat() ? elements.resizeSplat(elements.getType().clone({1})) : elements);
    return Interval{*llvm::min_element(all), *llvm::max_element(all)};
  }
  if (elementTypeOf(value).isInteger(1))
    return Interval{0, 1};
  Operation *op = value.getDefiningOp();
  if (!op || ++visits > mostIntervalVisits)
    return std::nullopt;
  if (auto iota = dyn_cast<IotaOp>(op))
    return Interval{0, shapeOf(value)[iota.getDim()] - 1};
  if (auto sort = dyn_cast<SortOp>(op))
    return Interval{0, shapeOf(sort.getInput())[sort.getDim()] - 1};
  if (auto running = dyn_cast<CumulateOp>(op);
      running && llvm::is_contained({Reduction::Max, Reduction::Min}, running.getKind()))
    return intervalWithin(running.getInput(), visits);
  if (op->hasTrait<Movement>())
    return hull(op->getOperands(), visits);
  if (isa<arith::SelectOp>(op))
    return hull(op->getOperands().drop_front(), visits);
  if (isa<GatherOp, BoundOp, arith::ExtSIOp, arith::ExtUIOp>(op))
    return intervalWithin(op->getOperand(0), visits);
  if (auto upper = dyn_cast<arith::MinSIOp>(op))
    if (auto lower = upper.getLhs().getDefiningOp<arith::MaxSIOp>())
      return hull({lower.getRhs(), upper.getRhs()}, visits);
  if (isa<arith::AddIOp>(op))
    return corners(op, visits, llvm::checkedAdd<int64_t>);
  if (isa<arith::SubIOp>(op))
    return corners(op, visits, llvm::checkedSub<int64_t>);
  if (isa<arith::MulIOp>(op))
    return corners(op, visits, llvm::checkedMul<int64_t>);
  return std::nullopt;
}

} // namespace

DenseElementsAttr Evaluator::operator()(Value value) {
  // An explicit stack: a chain of ops may be as long as the model is deep.
  SmallVector<Value> pending{value};
  while (!pending.empty()) {
    Value next = pending.back();
    Operation *op = next.getDefiningOp();
    if (known.contains(next)) {
      pending.pop_back();
      continue;
    }
    if (!op || op->getNumResults() != 1 || countOf(next) > largestCount) {
      known[next] = {};
      continue;
    }
    OperandRange operands = neededOperands(op);
    auto unsettled = llvm::find_if(operands, [&](Value operand) { return !known.lookup(operand); });
    if (unsettled == operands.end()) {
      DenseElementsAttr result = compute(op);
      known[next] = result;
    } else if (known.contains(*unsettled)) {
      known[next] = {};
    } else {
      pending.push_back(*unsettled);
    }
  }
  return known.lookup(value);
}

DenseElementsAttr Evaluator::compute(Operation *op) {
  auto operands =
      llvm::map_to_vector(neededOperands(op), [&](Value operand) { return known.lookup(operand); });
  if (auto extent = dyn_cast<ExtentOp>(op))
    return makeIntegers(extent.getType(), shapeOf(extent.getInput())[extent.getDim()]);
  if (isa<BoundOp, StopGradientOp>(op))
    return operands.front();
  if (isa<arith::TruncFOp>(op))
    return roundFloats(operands.front(), elementTypeOf(op->getResult(0)));
  if (isa<VariationOp>(op))
    return cast<DenseElementsAttr>(OpBuilder(op).getZeroAttr(op->getResult(0).getType()));
  if (auto evaluable = dyn_cast<Evaluable>(op))
    return evaluable.evaluate(operands);

  // Folding may rewrite an op in place, so fold a copy.
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> folded;
  if (failed(copy.get()->fold(llvm::to_vector_of<Attribute>(operands), folded)) || folded.empty())
    return {};
  if (auto value = dyn_cast<Value>(folded.front()))
    return known.lookup(value);
  return dyn_cast<DenseElementsAttr>(cast<Attribute>(folded.front()));
}

SmallVector<int64_t> integersOf(DenseElementsAttr elements) {
  return llvm::map_to_vector(elements.getValues<APInt>(), [](const APInt &bits) {
    return bits.getBitWidth() == 1 ? static_cast<int64_t>(bits.getZExtValue())
                                   : bits.getSExtValue();
  });
}

DenseElementsAttr makeIntegers(ShapedType type, ArrayRef<int64_t> values) {
  unsigned width = type.getElementTypeBitWidth();
  return DenseElementsAttr::get(type, llvm::map_to_vector(values, [&](int64_t value) {
                                  return APInt(64, value, /*isSigned=*/true).sextOrTrunc(width);
                                }));
}

DenseElementsAttr roundFloats(DenseElementsAttr elements, Type element) {
  return cast<DenseFPElementsAttr>(elements).mapValues(element, [&](APFloat value) {
    bool isInexact = false;
    value.convert(cast<FloatType>(element).getFloatSemantics(), APFloat::rmNearestTiesToEven,
                  &isInexact);
    return value.bitcastToAPInt();
  });
}

std::string rawBytesOf(DenseElementsAttr elements) {
  if (elements.getElementType().isInteger(1))
    return {elements.value_begin<bool>(), elements.value_end<bool>()};
  ArrayRef<char> stored = elements.getRawData();
  std::string bytes;
  for (int64_t left = elements.isSplat() ? elements.getNumElements() : 1; left > 0; --left)
    bytes.append(stored.data(), stored.size());
  return bytes;
}

void forEachIndex(ArrayRef<int64_t> shape, function_ref<void(ArrayRef<int64_t>)> visit) {
  Dims index(shape.size(), 0);
  for (int64_t left = product(shape); left > 0; --left) {
    visit(index);
    for (size_t dim = shape.size(); dim > 0 && ++index[dim - 1] == shape[dim - 1]; --dim)
      index[dim - 1] = 0;
  }
}

DenseElementsAttr rearrange(ShapedType type, ArrayRef<DenseElementsAttr> tensors,
                            function_ref<ElementSource(ArrayRef<int64_t>)> source) {
  auto collect = [&]<typename Element>(SmallVector<Element> elements) {
    auto ranges = llvm::map_to_vector(
        tensors, [](DenseElementsAttr tensor) { return tensor.value_begin<Element>(); });
    forEachIndex(type.getShape(), [&](ArrayRef<int64_t> index) {
      ElementSource from = source(index);
      elements.push_back(*(ranges[from.tensor] + from.position));
    });
    return DenseElementsAttr::get(type, elements);
  };
  if (isa<FloatType>(type.getElementType()))
    return collect(SmallVector<APFloat>());
  return collect(SmallVector<APInt>());
}

OpFoldResult foldConstants(Operation *op, ArrayRef<Attribute> operands) {
  SmallVector<DenseElementsAttr> tensors;
  for (Attribute operand : operands) {
    tensors.push_back(dyn_cast_or_null<DenseElementsAttr>(operand));
    if (!tensors.back())
      return {};
  }
  auto type = cast<ShapedType>(op->getResult(0).getType());
  auto repeatsFirst = [&](DenseElementsAttr tensor) {
    return tensor.isSplat() && !tensor.empty() &&
           tensor.getSplatValue<Attribute>() == tensors.front().getSplatValue<Attribute>();
  };
  if (op->hasTrait<Movement>() && llvm::all_of(tensors, repeatsFirst))
    return tensors.front().resizeSplat(type);
  if (isa<BroadcastOp>(op) || type.getNumElements() > largestFoldedCount)
    return {};
  return cast<Evaluable>(op).evaluate(tensors);
}

std::optional<Interval> intervalOf(Value value) {
  int visits = 0;
  return intervalWithin(value, visits);
}

} // namespace acc
