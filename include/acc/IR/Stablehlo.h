// Writing StableHLO. Its ops are built unregistered, and leave as text, which every plugin parses.
#pragma once

#include "acc/IR/Builder.h"

namespace acc::hlo {

/// Builds what stands for the op's results, before it: its own form, or else its decomposition.
FailureOr<SmallVector<Value>> formOf(Operation *op);

using Attributes = ArrayRef<NamedAttribute>;
/// Gives a region's results from its arguments.
using Body = function_ref<SmallVector<Value>(ValueRange)>;

/// `name` is within "stablehlo.", unless it has a dot.
Operation *create(Builder &b, StringRef name, ValueRange operands, TypeRange results,
                  Attributes attributes = {}, unsigned regions = 0);
inline Value make(Builder &b, StringRef name, ValueRange operands, Type result,
                  Attributes attributes = {}) {
  return create(b, name, operands, result, attributes)->getResult(0);
}
void fillRegion(Builder &b, Region &region, TypeRange arguments, Body body);
/// An op whose region combines two scalars.
Value makeCombining(Builder &b, StringRef name, Reduction kind, ValueRange operands, Type result,
                    Attributes attributes);
/// A loop whose body gets the turn's number, and then the carried values.
SmallVector<Value> repeat(Builder &b, int64_t count, ValueRange inits, Body body);
/// Moves a body's ops to the builder's place, and returns what it yields.
SmallVector<Value> inlineBody(Builder &b, Block &body, ValueRange arguments);

/// #stablehlo.TEXT
Attribute attribute(Builder &b, const Twine &text);
/// "[0, 2]".
std::string list(ArrayRef<int64_t> values);
/// Rows of `width` numbers.
Attribute table(Builder &b, ArrayRef<int64_t> values, int64_t width);
/// Without it, a TPU multiplies fp32 in bf16, and a GPU in TF32.
NamedAttribute precisionOf(Builder &b, Value operand);

} // namespace acc::hlo
