#include "Companions.h"
#include "Sharding.h"

#include "acc/IR/Script.h"
#include "acc/IR/StateLayout.h"

namespace acc {

#define GEN_PASS_DEF_SEEDSHARDINGS
#include "acc/Passes/Passes.h.inc"

namespace {

/// What a strategy splits besides the batch. Each level includes those before it.
enum class Level : uint8_t { Nothing, Moments, Gradients, Parameters };

/// The first dimension that wastes little on padding, else the one that wastes least. Collectives
/// work on the first dimension without a transpose.
Attribute chooseLayout(ArrayRef<int64_t> shape, StringAttr axis, int64_t devices) {
  auto padding = [&](int64_t dim) {
    constexpr double little = 1.05;
    return std::max(little, static_cast<double>(roundUp(shape[dim], devices)) /
                                static_cast<double>(shape[dim]));
  };
  if (product(shape) <= 1)
    return WholeAttr::get(axis.getContext(), axis);
  // A stack of experts is split along them by ep, and so not by cp, which comes first.
  bool isStack = shape.size() == 3 && shape[0] > 1;
  if (isStack && axis == expertAxis)
    return SplitAttr::get(axis.getContext(), axis, 0, ceilDiv(shape[0], devices));
  Dims dims = dimRange(isStack && axis == contextAxis ? 1 : 0, static_cast<int64_t>(shape.size()));
  int64_t dim =
      *llvm::min_element(dims, [&](int64_t a, int64_t b) { return padding(a) < padding(b); });
  return SplitAttr::get(axis.getContext(), axis, dim, ceilDiv(shape[dim], devices));
}

/// The layout of a state or of its gradient. The user's pin goes before the strategy, for a weight
/// and, if it splits it, for what belongs to it.
Attribute layoutOf(StateOp weight, ArrayRef<int64_t> shape, StringAttr axis, int64_t devices,
                   bool isSplit) {
  if (int64_t dim = weight ? pinnedDim(weight, axis).value_or(-1) : -1; dim >= 0)
    return SplitAttr::get(axis.getContext(), axis, dim, ceilDiv(shape[dim], devices));
  return isSplit ? chooseLayout(shape, axis, devices) : WholeAttr::get(axis.getContext(), axis);
}

void constrain(OpOperand &use, Attribute layout) {
  Builder b(use.getOwner());
  use.set(ShardOp::create(b, use.get(), layout));
}

/// What each micro-batch adds to a gradient, if a loop accumulates it.
OpOperand *addendOf(Value gradient) {
  auto loop = gradient.getDefiningOp<LoopOp>();
  if (!loop)
    return nullptr;
  Value total =
      loop.getBody()->getTerminator()->getOperand(cast<OpResult>(gradient).getResultNumber());
  auto add = total.getDefiningOp<arith::AddFOp>();
  return add ? &add->getOpOperand(isa<BlockArgument>(add.getLhs()) ? 1 : 0) : nullptr;
}

/// A script may add a part of its own, as an autograd.Function gives a tied table. One reduction
/// then serves both. Two whole passes stay apart, or the first one's gradients would wait unsplit.
void moveAfterOwnTerm(GradientOp gradient) {
  auto add = gradient->hasOneUse() ? dyn_cast<arith::AddFOp>(*gradient->user_begin()) : nullptr;
  if (!add || llvm::all_of(add->getOperands(), [](Value term) {
        return isa_and_nonnull<GradientOp, ReadOp>(term.getDefiningOp());
      }))
    return;
  gradient.replaceAllUsesWith(gradient.getInput());
  gradient->moveAfter(add);
  add.replaceAllUsesWith(gradient.getResult());
  gradient.getInputMutable().set(add);
}

/// Whether the batch would leave all devices but one idle, though its row is long. Only the first
/// axis can take the sequence instead.
bool hasOneLongRow(func::FuncOp function, int64_t devices) {
  constexpr int64_t fewestPositions = 16;
  int64_t batchDim = function->hasAttr(attr::microBatches) ? 1 : 0;
  for (BlockArgument input : function.getArguments())
    if (!function.getArgAttr(input.getArgNumber(), attr::whole) && shapeOf(input)[batchDim] > 1)
      return false;
  SmallVector<AttentionOp> all = collect<AttentionOp>(function);
  return !all.empty() &&
         llvm::all_of(all,
                      [&](AttentionOp op) {
                        return shapeOf(op.getQ())[0] == 1 &&
                               shapeOf(op.getQ())[1] >= fewestPositions * devices;
                      }) &&
         llvm::all_of(llvm::drop_begin(meshOf(function->getParentOfType<ModuleOp>())),
                      [](const program::MeshAxis &other) { return other.name == tensorAxis; });
}

void seedBatch(func::FuncOp function, StringAttr axis, int64_t devices) {
  OpBuilder b(function);
  int64_t rows = integerAttr(function, attr::rows, 1);
  if (function.getNumArguments() > 0)
    for (SplitAttr earlier : splitsIn(function.getArgAttrOfType<ArrayAttr>(0, attr::splits)))
      rows = earlier.getTile();
  splitInputs(function, axis, function->hasAttr(attr::microBatches) ? 1 : 0, devices);

  for (auto [index, result] : llvm::enumerate(namedResults(function))) {
    if (result.perRow != true)
      continue;
    int64_t tile = ceilDiv(rows, devices) * (shapeOf(result.value)[0] / rows);
    function.setResultAttr(index, attr::splits,
                           appendSplit(function.getResultAttrOfType<ArrayAttr>(index, attr::splits),
                                       SplitAttr::get(b.getContext(), axis, 0, tile)));
  }
}

void seedState(ModuleOp module, StringAttr axis, int64_t devices, Level level) {
  func::FuncOp function = mainFunction(module);
  SymbolTable symbols(module);
  for (StateOp state : module.getOps<StateOp>()) {
    if (state->hasAttr(attr::laidOut))
      continue;
    bool isSplit =
        state.getKind() == StateKind::Moment
            ? level >= Level::Moments
            : holdsWeights(state) && level == Level::Parameters && !state->hasAttr(attr::pin);
    StateOp weight = state.getOwner() ? symbols.lookup<StateOp>(*state.getOwner()) : state;
    if (auto split = dyn_cast<SplitAttr>(
            layoutOf(weight, localType(state).getShape(), axis, devices, isSplit)))
      state.setSplitsAttr(appendSplit(state.getSplitsAttr(), split));
  }
  for (GradientOp gradient : collect<GradientOp>(function)) {
    Attribute layout = layoutOf(symbols.lookup<StateOp>(gradient.getState()), shapeOf(gradient),
                                axis, devices, level != Level::Nothing);
    if (!addendOf(gradient.getInput()))
      moveAfterOwnTerm(gradient);
    if (OpOperand *addend = addendOf(gradient.getInput()); addend && level >= Level::Gradients)
      constrain(*addend, layout);
    constrain(gradient.getInputMutable(), layout);
  }
}

struct SeedShardings : impl::SeedShardingsBase<SeedShardings> {
  using Base::Base;

  void runOnOperation() override {
    auto level = llvm::StringSwitch<std::optional<Level>>(strategy)
                     .Cases({"single", "ddp"}, Level::Nothing)
                     .Case("zero1", Level::Moments)
                     .Case("zero2", Level::Gradients)
                     .Case("fsdp", Level::Parameters)
                     .Default(std::nullopt);
    if (!level) {
      getOperation().emitError() << "unknown strategy '" << strategy << "'";
      return signalPassFailure();
    }
    auto name =
        StringAttr::get(&getContext(), axis.empty() ? dataAxisOf(strategy) : StringRef(axis));
    if (devices > 1) {
      declareAxis(getOperation(), name, devices);
      seedData(mainFunction(getOperation()), name);
      seedState(getOperation(), name, devices, *level);
    }
    if (last)
      for (GradientOp gradient : collect<GradientOp>(getOperation())) {
        gradient.replaceAllUsesWith(gradient.getInput());
        gradient.erase();
      }
    if (devices > 1)
      layOutLikeValues(getOperation(), name);
  }

  void seedData(func::FuncOp function, StringAttr name) {
    bool wantsSequence = name == contextAxis || hasOneLongRow(function, devices);
    if (wantsSequence && seedSequence(function, name, devices, takesLimits))
      return;
    if (wantsSequence && !function->hasAttr(attr::ownRows))
      emitRemark(UnknownLoc::get(&getContext()))
          << "the model has neither attention nor embeddings of tokens, so cp divides the batch";
    seedBatch(function, name, devices);
  }
};

} // namespace
} // namespace acc
