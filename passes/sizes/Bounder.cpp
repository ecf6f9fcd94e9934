#include "Bounder.h"

#include "acc/IR/Module.h"
#include "acc/IR/Script.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace acc {

static ArrayRef<int64_t> variablesOf(Operation *op) {
  auto variables = op->getAttrOfType<DenseI64ArrayAttr>(attr::variables);
  return variables ? variables.asArrayRef() : ArrayRef<int64_t>();
}

Bounder::Bounder(func::FuncOp function)
    : function(function), bounds(function->getAttrOfType<DenseI64ArrayAttr>(attr::bounds)),
      b(function.getLoc(), function.getContext()) {}

void Bounder::run() {
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    b.setInsertionPoint(&op);
    visit(&op);
  }
  for (Operation *op : llvm::reverse(replaced))
    op->erase();
  function.walk([](Operation *op) { op->removeAttr(attr::variables); });
  function->removeAttr(attr::bounds);
  refreshType(function);
  eraseDeadOps(function);
}

void Bounder::refuse(Operation *op, StringRef reason) {
  throw NeedsExactSizes{op->getLoc(), reason.str()};
}

//===--- The example's values -----------------------------------------------------------------===//

PaddedDims Bounder::dimsOf(Value old) const {
  if (auto found = padded.find(old); found != padded.end())
    return found->second.dims;
  return llvm::map_to_vector<4>(shapeOf(old), [](int64_t size) { return PaddedDim::plain(size); });
}

PaddedDims Bounder::declaredDims(OpResult result) const {
  ArrayRef<int64_t> variables = variablesOf(result.getOwner());
  int64_t next = countSizes(result.getOwner()->getResults().take_front(result.getResultNumber()));
  return llvm::map_to_vector<4>(shapeOf(result), [&](int64_t size) {
    int64_t variable = variables.empty() ? noVariable : variables[next++];
    return PaddedDim::plain(variable == noVariable ? size : bounds[variable], variable);
  });
}

int64_t Bounder::ownVariable(Operation *op, int64_t index) {
  ArrayRef<int64_t> variables = variablesOf(op);
  int64_t place = countSizes(op->getResults()) + index;
  return place < std::ssize(variables) ? variables[place] : noVariable;
}

PaddedDim Bounder::withoutGaps(const PaddedDim &dim) const {
  return dim.isPlain() ? dim : PaddedDim::plain(bounds[dim.variable], dim.variable);
}

Value Bounder::sourceOf(Value old) const { return sources.lookup_or(old, old); }

bool Bounder::isRemade(Value old) const { return isFree(sourceOf(old)); }

Padded Bounder::get(Value old, ArrayRef<PaddedDim> wanted) {
  Value source = sourceOf(old);
  bool isSame = !padded.contains(source) && shapeOf(source) == ArrayRef(sizesOf(wanted));
  if (isRemade(old) && !(isSame && varyingDims(wanted).empty()))
    return remake(source.getDefiningOp(), wanted);
  Padded x = padded.lookup_or(source, Padded{source, dimsOf(source), active.contains(source)});
  for (auto [dim, to] : llvm::enumerate(wanted))
    x = b.laidOut(std::move(x), static_cast<int64_t>(dim), to);
  return x;
}

Padded Bounder::remake(Operation *op, ArrayRef<PaddedDim> wanted) {
  Shape shape = sizesOf(wanted);
  Type element = elementTypeOf(op->getResult(0));
  Padded x{{}, PaddedDims(wanted), active.contains(op->getResult(0))};
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    ArrayRef<int64_t> kept = broadcast.getDims();
    auto inner = llvm::map_to_vector(kept, [&](int64_t dim) { return wanted[dim]; });
    x.value = b.broadcast(get(broadcast.getInput(), inner).value, shape, kept);
    return b.masked(std::move(x), otherDims(kept, std::ssize(shape)), std::nullopt);
  }
  if (auto iota = dyn_cast<IotaOp>(op)) {
    auto dim = static_cast<int64_t>(iota.getDim());
    x.value = wanted[dim].isPlain()
                  ? b.make<IotaOp>(RankedTensorType::get(shape, element), dim)
                  : b.broadcast(b.convert(b.realIndices(wanted[dim]), element), shape, dim);
  } else if (int64_t variable = ownVariable(op); variable != noVariable) {
    x.value = b.broadcastTo(b.variable(variable, element), shape);
  } else {
    auto splat = cast<SplatElementsAttr>(cast<arith::ConstantOp>(op).getValue());
    x.value = b.constant(splat.resizeSplat(RankedTensorType::get(shape, element)));
  }
  return x;
}

void Bounder::define(Value old, Padded x) {
  x.isActive = active.contains(old);
  padded[old] = std::move(x);
}

//===--- Ops ----------------------------------------------------------------------------------===//

void Bounder::findActive(Operation *op) {
  bool isActive = llvm::any_of(op->getOperands(), [&](Value x) { return active.contains(x); });
  if (isa<StopGradientOp>(op) || !(isActive || isa<VariableOp>(op)))
    return;
  active.insert_range(llvm::make_filter_range(op->getResults(), isFloat));
  for (Region &body : op->getRegions())
    active.insert_range(llvm::make_filter_range(body.getArguments(), isFloat));
}

bool Bounder::varies(Operation *op) const {
  auto hasVariables = [](Operation *inner) {
    return llvm::any_of(variablesOf(inner), [](int64_t one) { return one != noVariable; })
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return op->walk(hasVariables).wasInterrupted() ||
         llvm::any_of(op->getOperands(), [&](Value x) { return !varyingDims(dimsOf(x)).empty(); });
}

void Bounder::visit(Operation *op) {
  b.setLoc(op->getLoc());
  findActive(op);
  bool isInBody = op->getParentOp() != function;
  if (isa<WriteOp, func::ReturnOp>(op))
    return visitOutputs(op);
  if (isa<BarrierOp, BoundOp>(op)) {
    sources[op->getResult(0)] = sourceOf(op->getOperand(0));
    padded[op->getResult(0)].dims = dimsOf(op->getOperand(0));
    if (auto barrier = dyn_cast<BarrierOp>(op); barrier && !variablesOf(op).empty())
      visitBarrier(barrier);
  } else if (op->getNumResults() == 1 && isFree(op->getResult(0))) {
    auto broadcast = dyn_cast<BroadcastOp>(op);
    if (!varies(op) && !isInBody && !(broadcast && padded.contains(broadcast.getInput())))
      return;
    PaddedDims dims = declaredDims(op->getOpResult(0));
    if (broadcast)
      for (auto [dim, kept] : llvm::zip(broadcast.getDims(), dimsOf(broadcast.getInput())))
        dims[dim] = kept;
    define(op->getResult(0), {{}, dims});
  } else if (!varies(op)) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return get(x).value; });
    // A number that a barrier has hidden must fold as it would have.
    bool rounds = isa<arith::TruncFOp>(op) && splatOf(operands[0]);
    if (!rounds && !isInBody)
      return op->setOperands(operands);
    SmallVector<Value> results;
    if (rounds)
      results = {b.convert(operands[0], elementTypeOf(op->getResult(0)))};
    else
      results = b.remake(op, operands, op->getResultTypes())->getResults();
    for (auto [old, result] : llvm::zip(op->getResults(), results))
      define(old, {result, dimsOf(old)});
  } else {
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](ExtentOp extent) {
          define(extent, {b.extentOf(dimsOf(extent.getInput())[extent.getDim()]), {}});
        })
        .Case([&](arith::ConstantOp) { visitTable(op); })
        .Case([&](VariableOp variable) { visitVariable(variable); })
        .Case([&](BackwardOp backward) { visitBackward(backward); })
        .Case([&](ScanOp scan) { visitScan(scan); })
        .Case([&](DropoutOp dropout) { visitDropout(dropout); })
        .Case([&](ConvolutionOp convolution) { visitConvolution(convolution); })
        .Case([&](SumPoolOp pool) { visitPool(pool, 0); })
        .Case([&](MaxPoolOp pool) { visitPool(pool, -HUGE_VAL); })
        .Case([&](ReshapeOp reshape) { visitReshape(reshape); })
        .Case([&](SliceOp slice) { visitSlice(slice); })
        .Case([&](ConcatOp concat) { visitConcat(concat); })
        .Case([&](PadOp pad) { visitPad(pad); })
        .Case([&](NormalizeOp norm) { visitNormalize(norm); })
        .Default([&](Operation *other) { visitByFactors(other); });
  }
  if (!isInBody)
    replaced.push_back(op);
}

//===--- The function's edges -----------------------------------------------------------------===//

static void resizeState(Operation *user, FlatSymbolRefAttr name, Type type) {
  SymbolTable::lookupNearestSymbolFrom<StateOp>(user, name).setType(cast<RankedTensorType>(type));
}

/// One with variables declares the sizes of an input, a state or a constant.
void Bounder::visitBarrier(BarrierOp op) {
  PaddedDims dims = padded[op].dims = declaredDims(op->getOpResult(0));
  Value source = sourceOf(op);
  if (isFree(source))
    return;
  auto read = source.getDefiningOp<ReadOp>();
  if (!read && !isa<BlockArgument>(source))
    refuse(op, "it is stored in another shape");
  source.setType(cast<ShapedType>(source.getType()).clone(sizesOf(dims)));
  if (read)
    resizeState(read, read.getStateAttr(), source.getType());
  padded[source] = {source, dims};
}

/// A table that varies becomes an input.
void Bounder::visitTable(Operation *op) {
  int64_t variable = ownVariable(op);
  if (variable == noVariable)
    refuse(op, "the size of one of its constants varies");
  PaddedDims dims = declaredDims(op->getOpResult(0));
  auto type = RankedTensorType::get(sizesOf(dims), elementTypeOf(op->getResult(0)));
  auto *known = llvm::find_if(function.getArguments(), [&](BlockArgument input) {
    return inputName(input) == variableName(variable);
  });
  bool isNew = known == function.getArguments().end();
  BlockArgument input = isNew ? appendInput(function, variableName(variable), type) : *known;
  if (input.getType() != type)
    refuse(op, "two of its constants differ only in shape");
  function.setArgAttr(input.getArgNumber(), attr::whole, b.getUnitAttr());
  define(op->getResult(0), {input, dims});
}

/// What leaves the function has no gaps, and is as large as its bounds.
void Bounder::visitOutputs(Operation *op) {
  for (OpOperand &operand : op->getOpOperands()) {
    PaddedDims dims = dimsOf(operand.get());
    for (PaddedDim &dim : dims)
      if (dim.variable != noVariable)
        dim = PaddedDim::plain(bounds[dim.variable], dim.variable);
    operand.set(get(operand.get(), dims).value);
    if (auto write = dyn_cast<WriteOp>(op); write && !varyingDims(dims).empty())
      resizeState(write, write.getStateAttr(), operand.get().getType());
  }
}

} // namespace acc
