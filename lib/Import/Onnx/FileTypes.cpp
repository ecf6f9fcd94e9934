#include "FileTypes.h"

namespace acc::importer {

using Tensor = onnx::TensorProto;

FileType plainType(Type element) {
  if (isa<FloatType>(element))
    return element.isF64() ? Tensor::DOUBLE : Tensor::FLOAT;
  return element.isInteger(1)    ? Tensor::BOOL
         : element.isInteger(32) ? Tensor::INT32
                                 : Tensor::INT64;
}

Expr wrapAround(Builder &b, Value x, FileType type) {
  double count = std::ldexp(1.0, 8 * static_cast<int>(storedSize(type)));
  auto lowBits = [&](Value bits) { return b.logicalAnd(bits, b.fullLike(bits, count - 1)); };
  if (llvm::is_contained({Tensor::UINT8, Tensor::UINT16, Tensor::UINT32}, type))
    return lowBits(x);
  if (type == Tensor::INT8 || type == Tensor::INT16)
    return lowBits(b(x) + count / 2) - count / 2;
  return b(x);
}

Expr castBetween(Builder &b, Value x, FileType from, FileType to) {
  Type element = elementTypeFor(to, *b.getContext());
  if (from == to || from == Tensor::BOOL || to == Tensor::BOOL)
    return b.convert(x, element);
  if (!isa<FloatType>(element)) {
    // A float takes the way through 64 bits, so that it wraps too.
    Value whole = isFloat(x) && to != Tensor::INT32 ? b.convert(x, b.getI64Type()) : x;
    return wrapAround(b, b.convert(whole, element), to);
  }
  Expr wide = from == Tensor::UINT64
                  ? b.make<arith::UIToFPOp>(RankedTensorType::get(shapeOf(x), element), x)
                  : b.convert(x, element);
  if (storedSize(to) != 2)
    return wide;
  return b.roundTo(wide, to == Tensor::FLOAT16 ? b.getF16Type() : b.getBF16Type());
}

FileType promoted(FileType one, FileType other, Type element) {
  if (one == other)
    return one;
  bool areShort = element.isInteger() && storedSize(one) <= 2 && storedSize(other) <= 2;
  return areShort ? Tensor::INT16 : plainType(element);
}

} // namespace acc::importer
