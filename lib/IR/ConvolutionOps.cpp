#include "Rules.h"

namespace acc {

SmallVector<Value, 3> ConvolutionOp::getParts() {
  SmallVector<Value, 3> parts(getOperands());
  parts.insert(parts.begin() + static_cast<size_t>(getComputed()), getResult());
  return parts;
}

Dims ConvolutionOp::getOrder() {
  Dims order = dimRange(0, rankOf(getResult()));
  if (getChannelsLast())
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Shape ConvolutionOp::getSizes(ConvolutionPart part) {
  return pick(shapeOf(getParts()[static_cast<size_t>(part)]), inverse(getOrder()));
}

LogicalResult ConvolutionOp::verify() {
  size_t space = getStrides().size();
  if (space < 1 || space > 3 || getDilations().size() != space || getPadding().size() != space ||
      llvm::any_of(getParts(), [&](Value part) { return shapeOf(part).size() != space + 2; }))
    return emitOpError() << "needs one to three spatial dimensions, in every tensor and attribute";
  Shape input = getSizes(ConvolutionPart::Input);
  Shape filter = getSizes(ConvolutionPart::Filter);
  auto groups = static_cast<int64_t>(getGroups());
  if (groups < 1 || filter[0] % groups != 0 || input[1] % groups != 0 ||
      input[1] / groups != filter[1] || product(input) == 0 || product(filter) == 0)
    return emitOpError() << "cannot apply a filter of shape [" << filter << "] in " << groups
                         << " groups to an input of shape [" << input << "]";
  Shape expected{input[0], filter[0]};
  for (auto [size, window, stride, dilation, padding] :
       llvm::zip(llvm::drop_begin(input, 2), llvm::drop_begin(filter, 2), getStrides(),
                 getDilations(), getPadding())) {
    if (stride < 1 || dilation < 1 || !llvm::isUInt<20>(dilation) || !llvm::isUInt<20>(padding) ||
        size + 2 * padding <= dilation * (window - 1))
      return emitOpError() << "needs positive strides, and a window that fits its padded input";
    expected.push_back((size + 2 * padding - dilation * (window - 1) - 1) / stride + 1);
  }
  return verifyShape(*this, getParts()[2], pick(expected, getOrder()), "an output");
}

Value ConvolutionOp::gradient(Builder &b, unsigned operand, Expr g) {
  auto computed = static_cast<unsigned>(getComputed());
  unsigned wanted = operand < computed ? operand : operand + 1;
  SmallVector<Value, 3> others = getParts();
  others[computed] = g;
  others.erase(others.begin() + wanted);
  auto op = cast<ConvolutionOp>(b.remake(*this, others, getOperand(operand).getType()));
  op.setComputed(static_cast<ConvolutionPart>(wanted));
  return op;
}

FactorRule ConvolutionOp::factors() {
  FactorRule rule(*this);
  SmallVector<Dims *, 3> dims{&rule.operands[0], &rule.operands[1]};
  auto computed = static_cast<size_t>(getComputed());
  dims.insert(dims.begin() + computed, &rule.results[0]);
  // Each factor joins two of the tensors, and is summed when the third is computed.
  auto join = [&](size_t first, int64_t firstDim, size_t second, int64_t secondDim) {
    firstDim = inverse(getOrder())[firstDim];
    secondDim = inverse(getOrder())[secondDim];
    bool isSummed = computed != first && computed != second;
    (*dims[first])[firstDim] = (*dims[second])[secondDim] =
        rule.add(shapeOf(getParts()[first])[firstDim],
                 isSummed ? std::optional(Reduction::Sum) : std::nullopt);
  };
  join(0, 0, 2, 0);
  if (getGroups() == 1) {
    join(0, 1, 1, 1);
    join(1, 0, 2, 1);
  }
  return rule;
}

int64_t ConvolutionOp::flops() {
  return 2 * countOf(getParts()[2]) * product(shapeOf(getParts()[1]).drop_front());
}

bool ConvolutionOp::acceptsView(unsigned operand, const StridedView &view) {
  return view.isContiguous();
}

} // namespace acc
