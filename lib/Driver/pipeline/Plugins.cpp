#include "pipeline/Plugins.h"

#include "acc/Passes/Passes.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

#include <set>

namespace acc {

namespace {

/// A pipeline in MLIR's own syntax, as one of our passes. Broken IR is then the user's error.
class UserPipeline : public PassWrapper<UserPipeline, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UserPipeline)

  explicit UserPipeline(StringRef description)
      : name(description.take_while(
            [](char letter) { return llvm::isAlnum(letter) || letter == '-' || letter == '_'; })),
        pipeline(ModuleOp::getOperationName(), OpPassManager::Nesting::Implicit) {
    std::string errors;
    llvm::raw_string_ostream stream(errors);
    if (failed(parsePassPipeline(description, pipeline, stream)))
      throw InputError(text("--run-pass: cannot run '", description.str(),
                            "'; does a --load-pass-plugin register it?\n",
                            StringRef(errors).rtrim().str()));
  }

  StringRef getArgument() const override { return name; }
  void getDependentDialects(DialectRegistry &registry) const override {
    pipeline.getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (succeeded(runPipeline(pipeline, getOperation())) && succeeded(verify(getOperation())))
      return;
    emitError(UnknownLoc::get(&getContext()))
        << "--run-pass: " << name << " failed, or wrote invalid IR";
    signalPassFailure();
  }

private:
  std::string name;
  OpPassManager pipeline;
};

void loadOnce(const std::string &path) {
  static std::set<std::string> loaded;
  if (!loaded.insert(path).second)
    return;
  llvm::Expected<PassPlugin> plugin = PassPlugin::load(path);
  if (!plugin)
    throw InputError("--load-pass-plugin: " + llvm::toString(plugin.takeError()));
  plugin->registerPassRegistryCallbacks();
}

} // namespace

void addUserPasses(std::vector<Phase> &phases, const ProgramOptions &options) {
  if (options.userPasses.empty()) {
    if (!options.plugins.empty())
      throw InputError("--load-pass-plugin needs --run-pass PHASE=PASS, as in import=my-pass");
    return;
  }
  [[maybe_unused]] static const bool registered = (registerAccPasses(), true);
  llvm::for_each(options.plugins, loadOnce);
  for (StringRef request : options.userPasses) {
    auto [phaseName, description] = request.split('=');
    auto phase = std::ranges::find(phases, phaseName.str(), &Phase::name);
    if (phase == phases.end() || description.empty())
      throw InputError(text("--run-pass: expected PHASE=PASS with one of the phases ",
                            join(phaseNames(), ", "), ", not '", request.str(), "'"));
    phase->passes.push_back(std::make_unique<UserPipeline>(description));
  }
}

} // namespace acc
