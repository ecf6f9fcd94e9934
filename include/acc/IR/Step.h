// The step dialect.
#pragma once

#include "acc/IR/FactorRule.h"

namespace acc {

class Builder;
class Expr;

template <typename Op>
class Movement : public OpTrait::TraitBase<Op, Movement> {};

} // namespace acc

#include "acc/IR/StepDialect.h.inc"
#include "acc/IR/StepEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "acc/IR/StepAttributes.h.inc"

namespace acc {

/// A tensor that remembers its builder, so that rules read like their formulas. See Builder.h.
class Expr : public Value {
public:
  Expr() = default;
  Expr(Builder &builder, Value value) : Value(value), owner(&builder) {}
  Builder &builder() const { return *owner; }

private:
  Builder *owner = nullptr;
};

} // namespace acc

#include "acc/IR/StepInterfaces.h.inc"
#define GET_OP_CLASSES
#include "acc/IR/StepOps.h.inc"

namespace acc {

/// Registers the dialect and those that its modules use.
void registerDialects(DialectRegistry &registry);

inline bool isElementwise(Operation *op) { return op->hasTrait<OpTrait::Elementwise>(); }
inline bool isRouted(Operation *op) { return isa_and_nonnull<RoutedDotOp, RoutedOuterOp>(op); }

/// A matrix product that has not yet become a library's call.
inline bool isContraction(Operation *op) { return isa<DotOp>(op) || isRouted(op); }

/// What does the bulk of a model's arithmetic.
inline bool isProduct(Operation *op) { return isContraction(op) || isa<LibraryCall>(op); }

inline bool isCollective(Operation *op) {
  return isa_and_nonnull<AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp>(op);
}
/// The body of a loop or a scan, or null.
inline Block *repeatedBody(Operation *op) {
  return isa_and_nonnull<LoopOp, ScanOp>(op) ? &op->getRegion(0).front() : nullptr;
}
/// How often a loop or a scan runs its body.
inline int64_t turnsOf(Operation *op) { return op->getAttrOfType<IntegerAttr>("count").getInt(); }
inline bool isHostCopy(Operation *op) { return isa_and_nonnull<UploadOp, DownloadOp>(op); }
inline bool isFp8(Value value) { return isFloat(value) && byteSize(elementTypeOf(value)) == 1; }

inline bool holdsWeights(StateOp state) {
  return state.getKind() == StateKind::Parameter || state.getKind() == StateKind::Frozen;
}

inline Value withoutReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  return value;
}

/// The value of every element, if `value` is a constant whose elements are all equal.
std::optional<double> splatOf(Value value);

/// Whether the op that defines `value` shows that it does not vary along `dim`.
bool isUniformAlong(Value value, int64_t dim);

/// Whether a value holds no more data than a scalar or its broadcast's input: making it again
/// beside each use is always better than keeping or sending it.
bool isFree(Value value);

/// The name of the source node that a location stands for, or "".
std::string sourceName(Location location);

} // namespace acc
