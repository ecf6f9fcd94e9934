#include "../Rewriting.h"

#include "acc/IR/Derived.h"

namespace acc {

#define GEN_PASS_DEF_KEEPCASTS
#include "acc/Passes/Passes.h.inc"

namespace {

/// The ops that make a value from weights alone, by rounding and moving them; operands first.
bool collectRecipe(Value value, SetVector<Operation *> &recipe) {
  Operation *op = value.getDefiningOp();
  if (recipe.contains(op))
    return true;
  // A weight that is stored narrow has no use for a second copy.
  bool fits = op && (!isa<ReadOp>(op) || elementTypeOf(value).isF32()) &&
              (isa<ReadOp, arith::ExtFOp, arith::TruncFOp, ReshapeOp, TransposeOp, SliceOp, PadOp,
                   ConcatOp>(op) ||
               splatOf(value)) &&
              llvm::all_of(op->getOperands(), [&](Value x) { return collectRecipe(x, recipe); });
  if (fits)
    recipe.insert(op);
  return fits;
}

bool isReadByLibrary(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<ViewOp>(user) ? isReadByLibrary(user->getResult(0)) : isa<LibraryCall>(user);
  });
}

class Keeper {
public:
  explicit Keeper(ModuleOp module)
      : module(module), function(mainFunction(module)), symbols(module) {
    for (WriteOp write : function.getOps<WriteOp>())
      updated[write.getState()] = write.getValue();
  }

  void run() {
    SmallVector<std::pair<Value, Value>> replacements;
    for (Operation *op : collect<Operation *>(function)) {
      SetVector<Operation *> recipe;
      if (op->getNumResults() == 1 && isReadByLibrary(op->getResult(0)) &&
          collectRecipe(op->getResult(0), recipe) &&
          llvm::any_of(recipe, llvm::IsaPred<arith::TruncFOp>) &&
          llvm::any_of(recipe, llvm::IsaPred<ReadOp>))
        replacements.emplace_back(op->getResult(0), keep(recipe.getArrayRef()));
    }
    for (auto [cast, kept] : replacements)
      cast.replaceAllUsesWith(kept);
    eraseDeadOps(function);
  }

private:
  /// Adds the state that holds the recipe's result, and returns a read of it.
  Value keep(ArrayRef<Operation *> recipe) {
    auto reads = llvm::map_to_vector(llvm::make_filter_range(recipe, llvm::IsaPred<ReadOp>),
                                     llvm::CastTo<ReadOp>);
    Value old = recipe.back()->getResult(0);
    OpBuilder detached(module.getContext());
    auto state = StateOp::create(detached, old.getLoc(), StateKind::Moment,
                                 (reads.front().getState() + ":narrow").str(), old.getType());
    state->setAttr(derivedAttrName, detached.getUnitAttr());
    symbols.insert(state, function->getIterator());

    writeFrom(recipe, state, preparation(), DenseMap<StringRef, Value>());
    if (llvm::any_of(reads, [&](ReadOp read) { return updated.contains(read.getState()); }))
      writeFrom(recipe, state, function, updated);
    Builder b(recipe.back());
    return ReadOp::create(b, old.getType(), state.getSymName());
  }

  /// Ends `in` with a write of what the recipe makes of the weights, or of their `values`.
  static void writeFrom(ArrayRef<Operation *> recipe, StateOp state, func::FuncOp in,
                        const DenseMap<StringRef, Value> &values) {
    Builder b(returnOf(in));
    IRMapping copies;
    for (Operation *op : recipe) {
      if (auto read = dyn_cast<ReadOp>(op); read && values.contains(read.getState()))
        copies.map(read.getResult(), values.lookup(read.getState()));
      else
        b.clone(*op, copies);
    }
    WriteOp::create(b, state.getLoc(), state.getSymName(),
                    copies.lookup(recipe.back()->getResult(0)));
  }

  func::FuncOp preparation() {
    if (!prepare) {
      Builder b(function.getLoc(), module.getContext());
      prepare = func::FuncOp::create(b, preparationName, b.getFunctionType({}, {}));
      prepare->setAttr(attr::whyNoBatch, b.getStringAttr("it has no inputs"));
      b.setInsertionPointToStart(prepare.addEntryBlock());
      func::ReturnOp::create(b);
      symbols.insert(prepare);
    }
    return prepare;
  }

  ModuleOp module;
  func::FuncOp function, prepare;
  SymbolTable symbols;
  DenseMap<StringRef, Value> updated;
};

struct KeepCasts : impl::KeepCastsBase<KeepCasts> {
  void runOnOperation() override { Keeper(getOperation()).run(); }
};

} // namespace
} // namespace acc
