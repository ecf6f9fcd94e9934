#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_LOWERPRODUCTS
#include "acc/Passes/Passes.h.inc"

namespace {

/// Tensor cores want rows that are multiples of 16 bytes, and like 128 better: a vocabulary of
/// 50257 is seven times slower than one of 50304.
int64_t paddedSize(int64_t size) {
  constexpr int64_t smallestPadded = 128;
  return size >= smallestPadded && size % 8 != 0 ? roundUp(size, 64) : size;
}

bool isWide(Value x) { return elementTypeOf(x) == wideFloatOf(x); }

struct Operand {
  Value value;
  std::string letters;

  int64_t sizeOf(char letter) const { return shapeOf(value)[letters.find(letter)]; }

  /// The operand as [batch, rows, columns], each made of the given letters.
  Value asMatrices(Builder &b, SmallVector<std::string, 3> groups) const {
    // If it takes a copy, the innermost dimension stays so: the copy is then quick, and the same
    // one serves the products that read it the other way.
    bool isTransposed = !letters.empty() && StringRef(groups[1]).contains(letters.back());
    if (isTransposed)
      std::swap(groups[1], groups[2]);
    Dims order;
    Shape shape;
    for (const std::string &group : groups) {
      shape.push_back(1);
      for (char letter : group) {
        order.push_back(static_cast<int64_t>(letters.find(letter)));
        shape.back() *= sizeOf(letter);
      }
    }
    Value matrices = b.reshape(b.transpose(value, order), shape);
    return isTransposed ? b.transpose(matrices, {0, 2, 1}) : matrices;
  }
};

std::string lettersIn(StringRef letters, StringRef other, bool present = true) {
  std::string found;
  llvm::copy_if(letters, std::back_inserter(found),
                [&](char letter) { return other.contains(letter) == present; });
  return found;
}

/// An fp8 operand as cuBLASLt wants it: [1, free, contracted], in that order in memory.
Value asFp8Rows(Builder &b, const Operand &operand, const std::string &free,
                const std::string &contracted) {
  constexpr int64_t multiple = 16;
  Value matrix = operand.asMatrices(b, {"", free, contracted});
  for (int64_t dim : {1, 2})
    matrix = b.resizeDim(matrix, dim, roundUp(shapeOf(matrix)[dim], multiple));
  return matrix;
}

/// [1, m, n], from the fp8 tensors behind two operands.
Value multiplyFp8(Builder &b, Operand lhs, Operand rhs, ArrayRef<std::string> letters,
                  Type element) {
  SmallVector<Value> scales;
  Shape shape{1};
  for (auto [operand, free] : llvm::zip(std::array{&lhs, &rhs}, letters)) {
    auto source = operand->value.getDefiningOp<DequantizeOp>();
    shape.push_back(1);
    for (char letter : free)
      shape.back() *= operand->sizeOf(letter);
    scales.push_back(source.getScale());
    operand->value = source.getInput();
    operand->value = asFp8Rows(b, *operand, free, letters[2]);
  }
  // The barrier keeps this transpose, which is only a view, from cancelling one that must copy.
  Value right = b.transpose(BarrierOp::create(b, rhs.value), {0, 2, 1});
  auto padded = RankedTensorType::get({1, shapeOf(lhs.value)[1], shapeOf(right)[2]}, element);
  return b.slice(MatmulOp::create(b, padded, lhs.value, right, Value(), Value(), scales), {0, 0, 0},
                 shape);
}

Value lowerDot(Builder &b, DotOp op, bool widen) {
  if (countOf(op.getLhs()) == 0 || countOf(op.getRhs()) == 0)
    return b.fullLike(op, 0);
  Einsum formula = op.getEinsum();
  Operand lhs{op.getLhs(), formula.lhs};
  Operand rhs{op.getRhs(), formula.rhs};
  // The operand whose dimension is innermost in the result goes right, which spares a transpose.
  if (!formula.result.empty() && !StringRef(rhs.letters).contains(formula.result.back()))
    std::swap(lhs, rhs);

  std::string innermost;
  for (StringRef letters :
       {StringRef(formula.lhs), StringRef(formula.rhs), StringRef(formula.result)})
    innermost += letters.take_back();
  bool readsFp8 = !widen && llvm::all_of(op->getOperands(), [](Value operand) {
    return operand.getDefiningOp<DequantizeOp>();
  });
  for (Operand *operand : {&lhs, &rhs}) {
    if (readsFp8 || isWide(operand->value))
      continue;
    for (auto [dim, letter] : llvm::enumerate(operand->letters))
      if (StringRef(innermost).contains(letter))
        operand->value = b.resizeDim(operand->value, static_cast<int64_t>(dim),
                                     paddedSize(operand->sizeOf(letter)));
    if (widen)
      operand->value = b.convert(operand->value, b.getF32Type());
  }

  std::string batch = lettersIn(lettersIn(formula.result, lhs.letters), rhs.letters);
  std::string m = lettersIn(formula.result, rhs.letters, /*present=*/false);
  std::string n = lettersIn(formula.result, lhs.letters, /*present=*/false);
  std::string k = lettersIn(lhs.letters, formula.result, /*present=*/false);
  Type element = isWide(lhs.value) ? elementTypeOf(lhs.value) : elementTypeOf(op);
  Value result;
  if (readsFp8) {
    result = multiplyFp8(b, lhs, rhs, {m, n, k}, element);
  } else {
    Value left = lhs.asMatrices(b, {batch, m, k});
    Value right = rhs.asMatrices(b, {batch, k, n});
    result = MatmulOp::create(
        b, RankedTensorType::get(withSize(shapeOf(left), 2, shapeOf(right)[2]), element), left,
        right);
  }

  std::string letters = batch + m + n;
  Shape shape;
  for (char letter : letters)
    shape.push_back((StringRef(n).contains(letter) ? rhs : lhs).sizeOf(letter));
  Dims order;
  for (char letter : formula.result)
    order.push_back(static_cast<int64_t>(letters.find(letter)));
  result = b.transpose(b.reshape(result, shape), order);
  return b.convert(b.slice(result, Shape(order.size(), 0), shapeOf(op)), elementTypeOf(op));
}

/// Runs the op in fp32, on values that are rounded just as before.
void widenCall(Operation *op) {
  Builder b(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isFloat(operand.get()))
      operand.set(b.convert(operand.get(), b.getF32Type()));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    auto narrow = cast<ShapedType>(result.getType());
    if (narrow.getElementType().isF32())
      continue;
    result.setType(narrow.clone(b.getF32Type()));
    auto rounded = arith::TruncFOp::create(b, narrow, result);
    result.replaceAllUsesExcept(rounded, rounded);
  }
}

struct LowerProducts : impl::LowerProductsBase<LowerProducts> {
  using Base::Base;

  void runOnOperation() override {
    if (widen)
      for (LibraryCall call : collect<LibraryCall>(getOperation()))
        widenCall(call);
    // cuDNN takes a group's matrix only with the contracted dimension innermost.
    for (GroupedMatmulOp op : collect<GroupedMatmulOp>(getOperation()))
      if (!widen && !op.sumsRows() && !op.getTransposed()) {
        Builder b(op);
        op.getRhsMutable().set(b.transpose(op.getRhs(), {0, 2, 1}));
        op.setTransposed(true);
      }
    for (DotOp op : collect<DotOp>(getOperation())) {
      Builder b(op);
      op.replaceAllUsesWith(lowerDot(b, op, widen));
      op.erase();
    }
    llvm::for_each(collect<DecodeOp>(getOperation()), [](DecodeOp op) { decompose(op); });
    // Without fp8 in the library, it reads the same numbers in a wider type.
    for (DequantizeOp op : collect<DequantizeOp>(getOperation())) {
      Builder b(op);
      Expr numbers = b.convert(op.getInput(), b.getF32Type()) * op.getScale();
      op.replaceAllUsesWith(Value(b.convert(numbers, elementTypeOf(op))));
      op.erase();
    }
  }
};

} // namespace
} // namespace acc
