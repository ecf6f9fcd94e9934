#include "../Rewriting.h"

#include "acc/IR/Module.h"
#include "acc/IR/Stablehlo.h"

namespace acc {

#define GEN_PASS_DEF_EXPORTSTABLEHLO
#include "acc/Passes/Passes.h.inc"

namespace {

/// Makes the function pure.
class Interface {
public:
  explicit Interface(ModuleOp module)
      : module(module), function(mainFunction(module)), b(returnOf(function)), symbols(module) {}

  void run() {
    for (BlockArgument input : function.getArguments())
      arguments.push_back(
          describe(inputName(input), function.getArgAttr(input.getArgNumber(), attr::addresses)));
    ArrayAttr places = returnOf(function)->getAttrOfType<ArrayAttr>(attr::addresses);
    for (auto [result, place] : llvm::zip(namedResults(function), places))
      results.push_back(describe(result.name, b.getArrayAttr(place)));
    for (ScalarOp scalar : collect<ScalarOp>(function))
      replaceByArgument(scalar, describe(scalar.getName(), scalar->getAttr(attr::addresses)));
    passState();

    returnOf(function)->removeAttr(attr::addresses);
    refreshType(function);
    function->setDiscardableAttrs(b.getDictionaryAttr({}));
    function.setName("main");
    function.setAllArgAttrs(arguments);
    function.setAllResultAttrs(results);
    for (StateOp state : collect<StateOp>(module))
      state.erase();
  }

private:
  DictionaryAttr describe(StringRef name, Attribute addresses) {
    return b.getDictionaryAttr({{attr::name, b.getStringAttr(name)}, {attr::addresses, addresses}});
  }

  DictionaryAttr describeState(StringRef name) {
    return describe(name, symbols.lookup(name)->getAttr(attr::addresses));
  }

  BlockArgument replaceByArgument(Operation *op, DictionaryAttr about) {
    BlockArgument argument = function.front().addArgument(op->getResultTypes()[0], op->getLoc());
    arguments.push_back(about);
    op->getResult(0).replaceAllUsesWith(argument);
    op->erase();
    return argument;
  }

  void passState() {
    DenseMap<StringRef, BlockArgument> values;
    for (ReadOp read : collect<ReadOp>(function)) {
      if (auto [known, isNew] = values.try_emplace(read.getState()); isNew) {
        known->second = replaceByArgument(read, describeState(read.getState()));
      } else {
        read.replaceAllUsesWith(Value(known->second));
        read.erase();
      }
    }
    for (WriteOp write : collect<WriteOp>(function)) {
      if (BlockArgument old = values.lookup(write.getState())) {
        NamedAttrList about(arguments[old.getArgNumber()]);
        about.set("tf.aliasing_output", b.getI32IntegerAttr(static_cast<int32_t>(results.size())));
        arguments[old.getArgNumber()] = about.getDictionary(b.getContext());
      }
      results.push_back(describeState(write.getState()));
      returnOf(function).getOperandsMutable().append(write.getValue());
      write.erase();
    }
  }

  ModuleOp module;
  func::FuncOp function;
  OpBuilder b;
  SymbolTable symbols;
  SmallVector<DictionaryAttr> arguments, results;
};

/// A form may be written in other ops of acc's, so this goes on until none that `isDue` is left.
LogicalResult convert(func::FuncOp function, function_ref<bool(Operation *)> isDue) {
  for (;;) {
    SmallVector<Operation *> due =
        llvm::filter_to_vector(collect<Operation *>(function), [&](Operation *op) {
          return op->isRegistered() && !isa<func::FuncOp, func::ReturnOp, YieldOp>(op) && isDue(op);
        });
    if (due.empty())
      return success();
    // Users first, so that each still sees how its operands were made.
    for (Operation *op : llvm::reverse(due)) {
      if (!op->use_empty()) {
        FailureOr<SmallVector<Value>> form = hlo::formOf(op);
        if (failed(form))
          return op->emitError() << op->getName() << " has no form in StableHLO";
        op->replaceAllUsesWith(*form);
      }
      op->erase();
    }
  }
}

struct ExportStablehlo : impl::ExportStablehloBase<ExportStablehlo> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    func::FuncOp function = mainFunction(module);
    getContext().allowUnregisteredDialects();
    Interface(module).run();
    if (failed(convert(function, llvm::IsaPred<Decomposable>)) ||
        failed(convert(function, [](Operation *) { return true; })))
      return signalPassFailure();

    int64_t replicas = 1;
    for (const program::MeshAxis &axis : meshOf(module))
      replicas *= axis.size;
    OpBuilder b(module);
    module->setAttrs({{"mhlo.num_replicas", b.getI32IntegerAttr(static_cast<int32_t>(replicas))},
                      {"mhlo.num_partitions", b.getI32IntegerAttr(1)}});
    // A plugin's errors and profiles then have the model's names.
    module->walk([&](Operation *op) {
      op->setLoc(NameLoc::get(b.getStringAttr(sourceName(op->getLoc()))));
      for (Region &region : op->getRegions())
        for (BlockArgument argument : region.getArguments())
          argument.setLoc(b.getUnknownLoc());
    });
  }
};

} // namespace
} // namespace acc
