#include "acc/IR/Module.h"

#include "acc/IR/Stages.h"

#include "mlir/IR/Iterators.h"

namespace acc {

func::FuncOp mainFunction(ModuleOp module) {
  auto functions = module.getOps<func::FuncOp>();
  if (functions.empty())
    llvm::reportFatalUsageError("the module has no function");
  return *functions.begin();
}

func::ReturnOp returnOf(func::FuncOp function) {
  return cast<func::ReturnOp>(function.front().getTerminator());
}

StringRef inputName(BlockArgument input) {
  auto function = cast<func::FuncOp>(input.getOwner()->getParentOp());
  auto name = function.getArgAttrOfType<StringAttr>(input.getArgNumber(), attr::name);
  return name ? name.getValue() : "";
}

StringRef resultName(func::FuncOp function, unsigned index) {
  auto name = function.getResultAttrOfType<StringAttr>(index, attr::name);
  return name ? name.getValue() : "";
}

BlockArgument appendInput(func::FuncOp function, StringRef name, Type type) {
  OpBuilder builder(function);
  auto attributes =
      builder.getDictionaryAttr(builder.getNamedAttr(attr::name, builder.getStringAttr(name)));
  (void)function.insertArgument(function.getNumArguments(), type, attributes,
                                NameLoc::get(builder.getStringAttr(name)));
  return function.getArguments().back();
}

SmallVector<NamedValue> namedResults(func::FuncOp function) {
  SmallVector<NamedValue> results;
  for (auto [index, value] : llvm::enumerate(returnOf(function).getOperands())) {
    auto perRow = function.getResultAttrOfType<BoolAttr>(index, attr::perRow);
    results.push_back({resultName(function, index).str(), value,
                       perRow ? std::optional(perRow.getValue()) : std::nullopt});
  }
  return results;
}

void setResults(func::FuncOp function, ArrayRef<NamedValue> results) {
  returnOf(function)->setOperands(
      llvm::map_to_vector(results, [](const NamedValue &result) { return result.value; }));
  function.removeResAttrsAttr();
  refreshType(function);
  OpBuilder b(function);
  for (auto [index, result] : llvm::enumerate(results)) {
    function.setResultAttr(index, attr::name, b.getStringAttr(result.name));
    if (result.perRow)
      function.setResultAttr(index, attr::perRow, b.getBoolAttr(*result.perRow));
  }
}

void appendResult(func::FuncOp function, StringRef name, Value value) {
  SmallVector<NamedValue> results = namedResults(function);
  results.push_back({name.str(), value});
  setResults(function, results);
}

OperandRange earlyResults(func::FuncOp function) {
  return returnOf(function).getOperands().take_front(integerAttr(function, attr::earlyResults, 0));
}

bool isEarlyResult(OpOperand &use) {
  auto end = dyn_cast<func::ReturnOp>(use.getOwner());
  return end && use.getOperandNumber() < earlyResults(end.getParentOp()).size();
}

void refreshType(func::FuncOp function) {
  function.setFunctionType(FunctionType::get(function.getContext(),
                                             function.front().getArgumentTypes(),
                                             returnOf(function).getOperandTypes()));
}

int64_t integerAttr(Operation *op, StringRef name, int64_t absent) {
  auto value = op->getAttrOfType<IntegerAttr>(name);
  return value ? value.getInt() : absent;
}

int64_t timesRun(Operation *op) {
  int64_t times = 1;
  for (op = op->getParentOp(); op; op = op->getParentOp())
    times *= repeatedBody(op) ? turnsOf(op) : 1;
  return times;
}

std::vector<program::MeshAxis> meshOf(ModuleOp module) {
  std::vector<program::MeshAxis> mesh;
  if (auto axes = module->getAttrOfType<ArrayAttr>(attr::mesh))
    for (auto axis : axes.getAsRange<AxisAttr>())
      mesh.push_back({axis.getName().str(), axis.getSize()});
  return mesh;
}

int64_t axisSize(ModuleOp module, StringRef axis) {
  for (const program::MeshAxis &candidate : meshOf(module))
    if (candidate.name == axis)
      return candidate.size;
  return 0;
}

SmallVector<SplitAttr> splitsIn(ArrayAttr splits) {
  return splits ? llvm::to_vector(splits.getAsRange<SplitAttr>()) : SmallVector<SplitAttr>();
}

SplitAttr splitAlong(ArrayAttr splits, StringRef axis) {
  for (SplitAttr split : splitsIn(splits))
    if (split.getAxis() == axis)
      return split;
  return {};
}

ArrayAttr appendSplit(ArrayAttr splits, SplitAttr split) {
  auto all = llvm::to_vector_of<Attribute>(splitsIn(splits));
  all.push_back(split);
  return ArrayAttr::get(split.getContext(), all);
}

RankedTensorType localType(StateOp state) {
  auto type = cast<RankedTensorType>(state.getType());
  if (!isHeld(state))
    return type.clone(Shape{0});
  for (SplitAttr split : splitsIn(state.getSplitsAttr()))
    type = type.clone(withSize(type.getShape(), split.getDim(), split.getTile()));
  return type;
}

void spreadActivity(Operation *op, DenseSet<Value> &active) {
  auto isActive = [&](Value value) { return active.contains(value); };
  if (isa<StopGradientOp>(op) || llvm::none_of(op->getOperands(), isActive))
    return;
  auto scan = dyn_cast<ScanOp>(op);
  active.insert_range(
      llvm::make_filter_range(scan ? op->getResults() : op->getResults().take_front(), isFloat));
  if (!scan)
    return;
  active.insert_range(llvm::make_filter_range(scan.getCarried(), isFloat));
  for (auto [operand, argument] : llvm::zip(op->getOperands(), scan.getBody()->getArguments()))
    if (isActive(operand))
      active.insert(argument);
  for (Operation &inner : *scan.getBody())
    spreadActivity(&inner, active);
}

DenseSet<Value> findActiveValues(func::FuncOp function) {
  SymbolTable symbols(function->getParentOp());
  DenseSet<Value> active;
  for (Operation &op : function.front()) {
    auto read = dyn_cast<ReadOp>(op);
    if (isa<VariableOp>(op) ||
        (read && isFloat(read) &&
         symbols.lookup<StateOp>(read.getState()).getKind() == StateKind::Parameter))
      active.insert(op.getResult(0));
    spreadActivity(&op, active);
  }
  return active;
}

void eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}

} // namespace acc
