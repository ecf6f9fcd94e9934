#include "Companions.h"
#include "DimClasses.h"

#include "acc/IR/Script.h"
#include "acc/Support/Text.h"

namespace acc {

#define GEN_PASS_DEF_SEEDLAYERS
#include "acc/Passes/Passes.h.inc"

namespace {

class Chooser {
public:
  Chooser(ModuleOp module, int64_t devices, bool isPartial)
      : module(module), axis(StringAttr::get(module.getContext(), tensorAxis)), devices(devices),
        isPartial(isPartial), classes(findDimClasses(module)) {}

  LogicalResult run() {
    for (const DimClass &one : classes)
      if (llvm::any_of(one.state, [&](auto entry) { return leads(entry.first, entry.second); }))
        take(one);
    std::multimap<double, const DimClass *, std::greater<>> ranked;
    for (const DimClass &one : classes)
      if (one.isProduced)
        ranked.emplace(static_cast<double>(one.work) / static_cast<double>(one.traffic + 1), &one);

    // A class with too few parts keeps its tensors all the same, from classes that would do worse.
    SmallVector<const DimClass *> tooSmall;
    for (const DimClass *one : llvm::make_second_range(ranked)) {
      // A narrow layer, such as a router, is done sooner than its collective.
      constexpr int64_t leastIntensity = 16;
      bool isNarrow = !one->isVocabulary && one->work < leastIntensity * one->traffic;
      if (!isFree(*one) || (isNarrow && splitAny))
        continue;
      if (one->units >= devices && llvm::none_of(llvm::make_first_range(one->state), isPinned)) {
        take(*one);
      } else {
        taken.insert_range(one->values);
        if (one->units < devices)
          tooSmall.push_back(one);
      }
    }
    if (isPartial)
      return finishPartial(tooSmall);
    if (!splitAny)
      llvm::erase_if(tooSmall, [&](const DimClass *one) { return takeUnpaired(*one); });
    return report(tooSmall);
  }

private:
  static bool isPinned(StateOp state) { return holdsWeights(state) && isFixed(state); }

  /// Whether the dimension is split already, so that its class follows. What a script only keeps,
  /// such as an output, decides nothing.
  bool leads(StateOp state, int64_t dim) const {
    return state.getKind() != StateKind::Constant && pinnedDim(state, axis) == dim;
  }

  static int64_t sizeOf(StateOp state, int64_t dim) {
    return cast<ShapedType>(state.getType()).getDimSize(dim);
  }

  /// An earlier function may have seen parts, such as heads, that this one does not show.
  int64_t tileOf(const DimClass &one, int64_t size) const {
    for (auto [state, dim] : one.state)
      if (state->hasAttr(attr::laidOut) && leads(state, dim))
        if (int64_t scaled = splitAlong(state.getSplitsAttr(), axis).getTile() * size;
            scaled % sizeOf(state, dim) == 0)
          return scaled / sizeOf(state, dim);
    int64_t units = one.units >= devices ? one.units : size;
    return ceilDiv(units, devices) * (size / units);
  }

  bool isFree(const DimClass &one) const {
    return llvm::none_of(one.values, [&](Value value) { return taken.contains(value); });
  }

  void take(const DimClass &one) {
    taken.insert_range(one.values);
    for (auto [state, dim] : one.state) {
      if (pinnedDim(state, axis).value_or(dim) != dim)
        continue;
      if (!state.getSplitsAttr())
        state.setSplitsAttr(appendSplit(
            {}, SplitAttr::get(axis.getContext(), axis, dim, tileOf(one, sizeOf(state, dim)))));
      splitAny |= !state->hasAttr(attr::laidOut) || holdsWeights(state);
    }
  }

  /// A layer that maps a class onto itself has no partner, and so needs a collective of its own. A
  /// weight's later dimension is usually the summed one.
  bool takeUnpaired(DimClass one) {
    for (auto [state, dim] : one.repeats)
      one.state[state] = dim;
    if (one.repeats.empty() || llvm::any_of(one.state, [&](auto entry) {
          return sizeOf(entry.first, entry.second) < devices;
        }))
      return false;
    take(one);
    return true;
  }

  /// A script goes on whatever its model, and only the function that chooses says anything.
  LogicalResult finishPartial(ArrayRef<const DimClass *> tooSmall) {
    DenseSet<StateOp> inLayers;
    for (const DimClass &one : classes)
      if (one.work > 0 || one.isVocabulary)
        inLayers.insert_range(llvm::make_first_range(one.state));
    bool chooses = false;
    for (StateOp state : module.getOps<StateOp>()) {
      if (!holdsWeights(state) || state->hasAttr(attr::laidOut))
        continue;
      chooses |= inLayers.contains(state);
      if (!inLayers.contains(state) && !state.getSplitsAttr() && !state->hasAttr(attr::savedShape))
        state->setAttr(attr::undecided, UnitAttr::get(axis.getContext()));
    }
    func::FuncOp function = mainFunction(module);
    if (!splitAny && !inLayers.empty())
      splitInputs(function, axis, function->hasAttr(attr::microBatches) ? 1 : 0, devices);
    layOutLikeValues(module, axis);
    return chooses ? report(tooSmall) : success();
  }

  LogicalResult report(ArrayRef<const DimClass *> tooSmall) {
    Location nowhere = UnknownLoc::get(module.getContext());
    std::string reason;
    if (!tooSmall.empty()) {
      const DimClass *largest = *llvm::max_element(
          tooSmall, [](const DimClass *a, const DimClass *b) { return a->work < b->work; });
      reason = text("the layer of '", StateOp(largest->state.front().first).getSymName().str(),
                    "' has only ", largest->units, " independent parts, such as heads, for ",
                    devices, " devices");
    }
    std::string none = text("tp=", devices, " splits none of the model's layers",
                            reason.empty() ? "" : ": ", reason);
    if (!splitAny && !isPartial)
      return emitError(nowhere) << none << "; use fewer devices along tp, or --strategy fsdp";
    if (!splitAny)
      emitRemark(nowhere) << none << "; those devices divide the batch instead";
    else if (!reason.empty())
      emitRemark(nowhere) << tooSmall.size()
                          << " of the layers stay whole along tp, as --explain shows: " << reason;
    return success();
  }

  ModuleOp module;
  StringAttr axis;
  int64_t devices;
  bool isPartial;
  std::vector<DimClass> classes;
  DenseSet<Value> taken;
  bool splitAny = false;
};

struct SeedLayers : impl::SeedLayersBase<SeedLayers> {
  using Base::Base;

  void runOnOperation() override {
    declareAxis(getOperation(), StringAttr::get(&getContext(), tensorAxis), devices);
    if (choose && failed(Chooser(getOperation(), devices, partial).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
