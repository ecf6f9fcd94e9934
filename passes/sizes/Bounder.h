// Rebuilds a function that was imported at one example's sizes, for any sizes within bounds.
#pragma once

#include "Padding.h"

namespace acc {

/// Thrown for an op that needs its exact sizes.
struct NeedsExactSizes {
  Location location;
  std::string reason;
};

class Bounder {
public:
  explicit Bounder(func::FuncOp function);

  void run();

private:
  // The example's values.
  PaddedDims dimsOf(Value old) const;
  /// As the op's variables say that it is, with no gaps.
  PaddedDims declaredDims(OpResult result) const;
  /// The variable of one of the op's numbers other than its sizes.
  static int64_t ownVariable(Operation *op, int64_t index = 0);
  PaddedDim withoutGaps(const PaddedDim &dim) const;
  /// The value that it repeats, past barriers and the edge of a scan's body.
  Value sourceOf(Value old) const;
  bool isRemade(Value old) const;

  Padded get(Value old) { return get(old, dimsOf(old)); }
  Padded get(Value old, ArrayRef<PaddedDim> wanted);
  /// A constant, an iota or a broadcast is made for each use, as that wants it to lie.
  Padded remake(Operation *op, ArrayRef<PaddedDim> wanted);
  void define(Value old, Padded x);

  void visit(Operation *op);
  bool varies(Operation *op) const;
  void findActive(Operation *op);
  [[noreturn]] static void refuse(Operation *op, StringRef reason);

  void visitBarrier(BarrierOp op);
  void visitTable(Operation *op);
  void visitOutputs(Operation *op);

  // BoundComputation.cpp.
  void visitNormalize(NormalizeOp op);
  void visitVariable(VariableOp op);
  void visitBackward(BackwardOp op);
  void visitScan(ScanOp op);
  void visitDropout(DropoutOp op);
  void visitConvolution(ConvolutionOp op);
  void visitPool(Operation *op, double fill);
  /// How each factor lies, which the operand that costs most to move decides.
  SmallVector<std::optional<PaddedDim>> layOutFactors(Operation *op, const FactorRule &rule) const;
  void visitByFactors(Operation *op);

  // BoundMovement.cpp.
  void visitReshape(ReshapeOp op);
  void visitSlice(SliceOp op);
  void visitConcat(ConcatOp op);
  void visitPad(PadOp op);
  /// `x` from `offset` on, in a dimension that lies like `to`. Anything is before and after it.
  Padded shifted(Padded x, int64_t dim, Value offset, const PaddedDim &to);

  func::FuncOp function;
  ArrayRef<int64_t> bounds;
  PaddingBuilder b;
  /// What each replaced value has become. One that is remade has only its dimensions here.
  DenseMap<Value, Padded> padded;
  DenseMap<Value, Value> sources;
  /// For each `step.variable`, the new one.
  DenseMap<Value, Value> unmasked;
  DenseSet<Value> active;
  /// For a variable, the digits that reshapes have shown it to be the product of.
  DenseMap<int64_t, SmallVector<SmallVector<Digit, 2>, 1>> products;
  SmallVector<Operation *> replaced;
};

} // namespace acc
