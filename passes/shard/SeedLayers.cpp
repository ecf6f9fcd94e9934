#include "DimClasses.h"

#include "acc/IR/StateLayout.h"
#include "acc/Support/Text.h"

namespace acc {

#define GEN_PASS_DEF_SEEDLAYERS
#include "acc/Passes/Passes.h.inc"

namespace {

class Chooser {
public:
  Chooser(ModuleOp module, int64_t devices)
      : module(module), axis(StringAttr::get(module.getContext(), tensorAxis)), devices(devices),
        classes(findDimClasses(module)) {}

  LogicalResult run() {
    for (const DimClass &one : classes)
      if (llvm::any_of(one.state,
                       [&](auto entry) { return pinnedDim(entry.first, axis) == entry.second; }))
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
    return report(tooSmall);
  }

private:
  static bool isPinned(StateOp state) { return state->hasAttr(attr::pin); }

  bool isFree(const DimClass &one) const {
    return llvm::none_of(one.values, [&](Value value) { return taken.contains(value); });
  }

  void take(const DimClass &one) {
    taken.insert_range(one.values);
    for (auto [state, dim] : one.state) {
      if (state.getSplitsAttr() || pinnedDim(state, axis).value_or(dim) != dim)
        continue;
      int64_t size = cast<ShapedType>(state.getType()).getDimSize(dim);
      int64_t units = one.units >= devices ? one.units : size;
      state.setSplitsAttr(
          appendSplit({}, SplitAttr::get(axis.getContext(), axis, dim,
                                         ceilDiv(units, devices) * (size / units))));
      splitAny = true;
    }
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
    if (!splitAny)
      return emitError(nowhere) << "tp=" << devices << " splits none of the model's layers"
                                << (reason.empty() ? "" : ": " + reason)
                                << "; use fewer devices along tp, or --strategy fsdp";
    if (!reason.empty())
      emitRemark(nowhere) << tooSmall.size()
                          << " of the layers stay whole along tp, as --explain shows: " << reason;
    return success();
  }

  ModuleOp module;
  StringAttr axis;
  int64_t devices;
  std::vector<DimClass> classes;
  DenseSet<Value> taken;
  bool splitAny = false;
};

struct SeedLayers : impl::SeedLayersBase<SeedLayers> {
  using Base::Base;

  void runOnOperation() override {
    declareAxis(getOperation(), StringAttr::get(&getContext(), tensorAxis), devices);
    if (choose && failed(Chooser(getOperation(), devices).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
