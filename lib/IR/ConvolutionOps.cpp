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

/// For the input's gradient: reversed, and with the channels of each group as its features.
static Value transposedFilter(Builder &b, Value filter, int64_t groups) {
  Shape shape(shapeOf(filter)), grouped(shape);
  grouped[0] /= groups;
  grouped.insert(grouped.begin(), groups);
  Value reversed = hlo::make(b, "reverse", filter, filter.getType(),
                             {{"dimensions", b.getDenseI64ArrayAttr(dimRange(2, rankOf(filter)))}});
  shape[0] = groups * grouped[2];
  shape[1] = grouped[1];
  return b.reshape(b.moveDim(b.reshape(reversed, grouped), 1, 2), shape);
}

SmallVector<Value> ConvolutionOp::stablehlo(Builder &b) {
  using enum ConvolutionPart;
  assert(!getChannelsLast() && "the layout is the plugin's to choose");
  Shape input = getSizes(Input), filter = getSizes(Filter), output = getSizes(Output), padding;
  std::string space;
  for (auto [dim, stride, dilation, low] :
       llvm::enumerate(getStrides(), getDilations(), getPadding())) {
    int64_t reach = dilation * (filter[2 + dim] - 1);
    // What lies past the last window.
    int64_t unread = input[2 + dim] + 2 * low - reach - 1 - stride * (output[2 + dim] - 1);
    llvm::append_range(padding, getComputed() == Input    ? Shape{reach - low, reach - low + unread}
                                : getComputed() == Filter ? Shape{low, low - unread}
                                                          : Shape{low, low});
    space += ", " + std::to_string(dim);
  }
  // The filter's gradient sums over the batch, as the output does over the channels.
  bool ofFilter = getComputed() == Filter, ofInput = getComputed() == Input;
  std::string data = (ofFilter ? "[f, b" : "[b, f") + space + "]";
  std::string layout = data + (ofFilter ? "x[i, o" : "x[o, i") + space + "]->" + data;
  auto groups = static_cast<int64_t>(getGroups());
  Attribute ones = b.getDenseI64ArrayAttr(Shape(getStrides().size(), 1));
  Value result =
      hlo::make(b, "convolution",
                ofInput ? SmallVector<Value>{getRhs(), transposedFilter(b, getLhs(), groups)}
                        : SmallVector<Value>(getOperands()),
                getType().clone(wideFloatOf(getLhs())),
                {{"dimension_numbers", hlo::attribute(b, "conv<" + layout + ">")},
                 {"window_strides", ofInput    ? ones
                                    : ofFilter ? getDilationsAttr()
                                               : getStridesAttr()},
                 {"lhs_dilation", ofInput ? getStridesAttr() : ones},
                 {"rhs_dilation", ofFilter ? getStridesAttr() : getDilationsAttr()},
                 {"padding", hlo::table(b, padding, 2)},
                 {"feature_group_count", b.getI64IntegerAttr(ofFilter ? 1 : groups)},
                 {"batch_group_count", b.getI64IntegerAttr(ofFilter ? groups : 1)},
                 hlo::precisionOf(b, getLhs())});
  return {b.convert(result, elementTypeOf(*this))};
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
