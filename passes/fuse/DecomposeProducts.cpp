#include "../Rewriting.h"
#include "RowTiles.h"

#include "acc/IR/DTypes.h"
#include "acc/Program/CallKinds.h"

namespace acc {

#define GEN_PASS_DEF_DECOMPOSEPRODUCTS
#include "acc/Passes/Passes.h.inc"

namespace {

/// In the formulas, n counts the batch, g the groups, c and f a group's channels and features, rst
/// the taps of the window, and xyz the places in space.
class Unfolding {
public:
  Unfolding(Builder &b, ConvolutionOp op)
      : b(b), op(op), groups(static_cast<int64_t>(op.getGroups())),
        filter(op.getSizes(ConvolutionPart::Filter)) {
    for (size_t dim = 0; dim < op.getStrides().size(); ++dim) {
      taps += "rst"[dim];
      places += "xyz"[dim];
      both += {taps.back(), places.back()};
    }
  }

  Value compute() {
    using enum ConvolutionPart;
    Shape shape = op.getSizes(op.getComputed());
    return b.transpose(b.reshape(op.getComputed() == Output   ? output()
                                 : op.getComputed() == Filter ? filterGradient()
                                                              : inputGradient(),
                                 shape),
                       op.getOrder());
  }

private:
  Value output() {
    Value windows = windowsOfInput();
    return b.dot({"ngc" + both, "gfc" + taps, "ngf" + places}, windows,
                 grouped(ConvolutionPart::Filter));
  }

  Value filterGradient() {
    Value windows = windowsOfInput();
    return b.dot({"ngf" + places, "ngc" + both, "gfc" + taps}, grouped(ConvolutionPart::Output),
                 windows);
  }

  Value inputGradient() {
    Value readers = unfold(
        ConvolutionPart::Output, ConvolutionPart::Input, [&](Expr tap, Expr place, double stride) {
          Expr start = place - tap;
          return b.select(equal(b.remainder(start, stride), 0.0), start / stride, -1.0);
        });
    return b.dot({"ngf" + both, "gfc" + taps, "ngc" + places}, readers,
                 grouped(ConvolutionPart::Filter));
  }

  Value windowsOfInput() {
    return unfold(ConvolutionPart::Input, ConvolutionPart::Output,
                  [](Expr tap, Expr place, double stride) { return place * stride + tap; });
  }

  /// With a dimension for the groups.
  Value grouped(ConvolutionPart part) {
    Value x = b.transpose(op.getParts()[static_cast<size_t>(part)], inverse(op.getOrder()));
    Shape shape(shapeOf(x));
    int64_t dim = part == ConvolutionPart::Filter ? 0 : 1;
    shape[dim] /= groups;
    shape.insert(shape.begin() + dim, groups);
    return b.reshape(x, shape);
  }

  /// For each tap and each place of `other`, the element of `source` that meets it, or 0. `locate`
  /// gets the tap's distance from the unpadded start of its window.
  Value unfold(ConvolutionPart source, ConvolutionPart other,
               function_ref<Expr(Expr tap, Expr place, double stride)> locate) {
    Value x = grouped(source);
    for (int64_t space = std::ssize(taps) - 1; space >= 0; --space) {
      int64_t dim = 3 + space;
      int64_t size = shapeOf(x)[dim];
      Shape pairs{filter[2 + space], op.getSizes(other)[2 + space]};
      Expr tap = b.iota(pairs, 0) * static_cast<double>(op.getDilations()[space]) -
                 static_cast<double>(op.getPadding()[space]);
      Expr index = locate(tap, b.iota(pairs, 1), static_cast<double>(op.getStrides()[space]));
      // What lies outside reads the zero that is appended.
      index = b.select(index < 0.0, static_cast<double>(size), index);
      x = b.take(b.resizeDim(x, dim, size + 1), b.minimum(index, static_cast<double>(size)), dim);
    }
    return x;
  }

  Builder &b;
  ConvolutionOp op;
  int64_t groups;
  Shape filter;
  std::string taps, places, both;
};

Value sumOfProducts(Builder &b, MatmulOp op) {
  Shape terms(shapeOf(op));
  terms.push_back(shapeOf(op.getLhs())[2]);
  auto wide = [&](Value x) { return b.convert(x, wideFloatOf(x)); };
  Expr lhs = b.broadcast(wide(op.getLhs()), terms, {0, 1, 3});
  Expr sum = b.sum(lhs * b.broadcast(wide(op.getRhs()), terms, {0, 3, 2}), 3);
  for (Value scale : op.getScales())
    sum = sum * scale;
  for (Value added : {Value(op.getBias()), Value(op.getAddend())})
    if (added)
      sum = sum + wide(added);
  return b.convert(sum, elementTypeOf(op));
}

std::string kindOf(ConvolutionOp op) {
  Shape filter = op.getSizes(ConvolutionPart::Filter);
  return program::convolutionKind(static_cast<program::ConvolutionPart>(op.getComputed()),
                                  std::span(filter).subspan(2),
                                  static_cast<int64_t>(op.getGroups()));
}

std::string kindOf(MatmulOp op) {
  return program::matmulKind(dtypeOf(op.getLhs()), dtypeOf(op), static_cast<bool>(op.getBias()),
                             static_cast<bool>(op.getAddend()));
}

std::string kindOf(GroupedMatmulOp op) {
  return program::groupedKind(dtypeOf(op.getLhs()), op.sumsRows());
}

struct DecomposeProducts : impl::DecomposeProductsBase<DecomposeProducts> {
  using Base::Base;

  void runOnOperation() override {
    replace<ConvolutionOp>([](Builder &b, ConvolutionOp op) { return Unfolding(b, op).compute(); });
    replace<GroupedMatmulOp>(multiplyByTiles);
    replace<MatmulOp>(sumOfProducts);
  }

  template <typename Op>
  void replace(function_ref<Value(Builder &, Op)> define) {
    std::vector<std::string> kinds(declined.begin(), declined.end());
    for (Op op : collect<Op>(getOperation())) {
      if (!elementTypeOf(op).isF64() && !program::isAmong(kindOf(op), kinds))
        continue;
      Builder b(op);
      op.replaceAllUsesWith(define(b, op));
      op.erase();
    }
  }
};

} // namespace
} // namespace acc
