#include "Order.h"

namespace acc {

#define GEN_PASS_DEF_ASSEMBLEINPLACE
#include "acc/Passes/Passes.h.inc"

namespace {

/// A smaller part is not worth a kernel of its own.
constexpr int64_t smallestPart = 1024;
/// Each row of a part starts where the widest vector may.
constexpr int64_t rowAlignment = 64;

/// The attention gradient that `part` is, if the library can write it as `rows` spaced rows.
Value libraryResultOf(Value part, int64_t rows, ValueRange parts) {
  Value result = withoutReshapes(part);
  if (!result.getDefiningOp<AttentionGradientOp>() ||
      result.getParentBlock() != part.getParentBlock() ||
      (rows != 1 && rows != product(shapeOf(result).take_front(2))) || llvm::count(parts, part) > 1)
    return {};
  auto others = llvm::filter_to_vector(parts, [&](Value other) { return other != part; });
  return anyDependsOn(others, result) ? Value() : result;
}

void assemble(Operation *op, ArrayRef<Value> parts, int64_t dim) {
  Value old = op->getResult(0);
  int64_t rows = product(shapeOf(old).take_front(dim));
  if (countOf(parts.front()) < smallestPart || llvm::any_of(parts, [&](Value part) {
        return countOf(part) == 0 || bytesOf(part) / rows % rowAlignment != 0 ||
               part.getParentBlock() != op->getBlock();
      }))
    return;

  Builder b(op);
  auto written =
      llvm::map_to_vector(parts, [&](Value part) { return libraryResultOf(part, rows, parts); });
  for (auto [value, part] : llvm::zip(written, parts)) {
    if (value)
      continue;
    // This copy is what the kernel stores, whatever else becomes of the part.
    Builder beside(part.getLoc(), b.getContext());
    beside.setInsertionPointAfterValue(part);
    value = ReshapeOp::create(beside, part.getType(), part);
  }
  auto whole = AssembleOp::create(b, old.getType(), written, rows);
  old.replaceAllUsesWith(whole);

  // Whoever else reads a library's result now finds it in the whole.
  b.setInsertionPointAfter(whole);
  int64_t start = 0;
  for (auto [value, part] : llvm::zip(written, parts)) {
    if (!value.hasOneUse())
      value.replaceAllUsesExcept(
          b.reshape(b.sliceDim(whole, dim, start, shapeOf(part)[dim]), shapeOf(value)), whole);
    start += shapeOf(part)[dim];
  }
}

/// Rows added below a matrix are a part of their own, so that the matrix can join another kernel.
void assemblePadding(PadOp op) {
  Value input = op.getInput();
  std::optional<double> fill = splatOf(op.getFill());
  if (!fill || rankOf(op) == 0 || op.getLow()[0] != 0 ||
      shapeOf(op).drop_front() != shapeOf(input).drop_front())
    return;
  Shape rest = withSize(shapeOf(op), 0, shapeOf(op)[0] - shapeOf(input)[0]);
  Builder b(op);
  assemble(op, {input, b.full(rest, elementTypeOf(op), *fill)}, 0);
}

/// Whether the value has to be in memory anyway.
bool isStored(Value value) {
  return llvm::any_of(value.getUsers(),
                      [](Operation *user) { return isa<ViewOp, LibraryCall, WriteOp>(user); });
}

struct AssembleInPlace : impl::AssembleInPlaceBase<AssembleInPlace> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    for (Operation *op : collect<Operation *>(function)) {
      if (auto concat = dyn_cast<ConcatOp>(op); concat && isStored(concat))
        assemble(op, llvm::to_vector(concat.getInputs()), static_cast<int64_t>(concat.getDim()));
      else if (auto pad = dyn_cast<PadOp>(op); pad && isStored(pad))
        assemblePadding(pad);
    }
    sortByDependence(function);
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
