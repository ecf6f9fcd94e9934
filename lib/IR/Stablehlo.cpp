#include "acc/IR/Stablehlo.h"

#include "Rules.h"

#include "acc/Support/Text.h"

namespace acc::hlo {

static Value constant(Builder &b, DenseElementsAttr elements) {
  ShapedType type = elements.getType();
  if (!elements.isSplat() || type.getRank() == 0 || type.getNumElements() == 0)
    return make(b, "constant", {}, type, {{"value", elements}});
  return make(b, "broadcast_in_dim", constant(b, elements.resizeSplat(type.clone(Shape()))), type,
              {{"broadcast_dimensions", b.getDenseI64ArrayAttr({})}});
}

FailureOr<SmallVector<Value>> formOf(Operation *op) {
  Builder b(op);
  if (auto known = dyn_cast<arith::ConstantOp>(op))
    return SmallVector{constant(b, cast<DenseElementsAttr>(known.getValue()))};
  if (llvm::all_of(op->getResults(), [](Value result) { return countOf(result) == 0; }))
    return llvm::map_to_vector(op->getResults(), [&](Value result) {
      return constant(b, DenseElementsAttr::get(typeOf(result), ArrayRef<Attribute>()));
    });
  if (auto portable = dyn_cast<Portable>(op))
    return portable.stablehlo(b);
  if (auto composite = dyn_cast<Decomposable>(op))
    return composite.decompose(b);
  if (Value result = elementwiseStablehlo(b, op))
    return SmallVector{result};
  return failure();
}

Operation *create(Builder &b, StringRef name, ValueRange operands, TypeRange results,
                  Attributes attributes, unsigned regions) {
  OperationState state(b.getLoc(), (name.contains('.') ? "" : "stablehlo.") + name.str(), operands,
                       results, attributes);
  for (unsigned region = 0; region < regions; ++region)
    state.addRegion();
  return b.OpBuilder::create(state);
}

void fillRegion(Builder &b, Region &region, TypeRange arguments, Body body) {
  OpBuilder::InsertionGuard guard(b);
  Block *block = b.createBlock(&region, {}, arguments, SmallVector(arguments.size(), b.getLoc()));
  create(b, "return", body(block->getArguments()), {});
}

Value makeCombining(Builder &b, StringRef name, Reduction kind, ValueRange operands, Type result,
                    Attributes attributes) {
  Operation *op = create(b, name, operands, result, attributes, 1);
  Type scalar = RankedTensorType::get({}, getElementTypeOrSelf(result));
  fillRegion(b, op->getRegion(0), {scalar, scalar},
             [&](ValueRange x) { return SmallVector<Value>{b.combine(kind, x[0], x[1])}; });
  return op->getResult(0);
}

SmallVector<Value> repeat(Builder &b, int64_t count, ValueRange inits, Body body) {
  SmallVector<Value> first{b.full({}, b.getI32Type(), 0)};
  llvm::append_range(first, inits);
  TypeRange types = ValueRange(first);
  Operation *loop = create(b, "while", first, types, {}, 2);
  fillRegion(b, loop->getRegion(0), types, [&](ValueRange x) {
    return SmallVector<Value>{b(x[0]) < static_cast<double>(count)};
  });
  fillRegion(b, loop->getRegion(1), types, [&](ValueRange x) {
    SmallVector<Value> next = body(x);
    next.insert(next.begin(), b(x[0]) + 1.0);
    return next;
  });
  return loop->getResults().drop_front();
}

SmallVector<Value> inlineBody(Builder &b, Block &body, ValueRange arguments) {
  for (auto [old, given] : llvm::zip_equal(body.getArguments(), arguments))
    old.replaceAllUsesWith(given);
  b.getInsertionBlock()->getOperations().splice(b.getInsertionPoint(), body.getOperations(),
                                                body.begin(), std::prev(body.end()));
  return body.back().getOperands();
}

Attribute attribute(Builder &b, const Twine &text) {
  return OpaqueAttr::get(b.getStringAttr("stablehlo"), text.str(), b.getNoneType());
}

std::string list(ArrayRef<int64_t> values) { return formatShape(values); }

Attribute table(Builder &b, ArrayRef<int64_t> values, int64_t width) {
  return DenseIntElementsAttr::get(
      RankedTensorType::get({std::ssize(values) / width, width}, b.getI64Type()), values);
}

NamedAttribute precisionOf(Builder &b, Value operand) {
  Attribute each = attribute(b, byteSize(elementTypeOf(operand)) < 4 ? "precision DEFAULT"
                                                                     : "precision HIGHEST");
  return {"precision_config", b.getArrayAttr({each, each})};
}

} // namespace acc::hlo
