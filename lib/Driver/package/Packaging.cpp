#include "package/Packaging.h"

#include "acc/Codegen/Codegen.h"
#include "acc/IR/Precision.h"
#include "acc/Support/Checksum.h"
#include "acc/Support/Error.h"
#include "acc/Support/Runtimes.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

namespace acc {

namespace fs = std::filesystem;
namespace section = program::section;

fs::path findRuntime(const std::string &target) {
  fs::path runtime = runtimeFor(target);
  if (!fs::exists(runtime))
    throw InputError(text("--target ", target, " needs ", runtime.string(), ", which is missing"));
  return runtime;
}

SmallVector<StateOp> findWeights(ModuleOp module, const Source &source) {
  SmallVector<StateOp> found, missing;
  for (StateOp state : module.getOps<StateOp>())
    if (state.getKind() != StateKind::Moment)
      (source.hasWeight(state) ? found : missing).push_back(state);
  if (!missing.empty())
    emitWarning(UnknownLoc::get(module.getContext()))
        << missing.size() << " tensors, such as '" << missing.front().getSymName()
        << "', have no initial value; run the executable with --weights FILE";
  return found;
}

static std::string sectionOf(StateOp weight) {
  Type stored = storedElementOf(weight);
  return text(!stored || stored == weight.getType().getElementType() ? section::weightPrefix
              : stored.isF16() ? section::float16WeightPrefix
                               : section::bfloat16WeightPrefix,
              weight.getSymName().str());
}

/// What the executable needs on a machine without acc.
static void addCarriedFiles(program::BundleWriter &bundle, const std::string &target) {
  std::set<fs::path> files;
  for (const fs::path &path :
       fs::directory_iterator(currentExecutable().parent_path() / "../lib/acc/carried"))
    files.insert(path);
  for (const fs::path &path : files) {
    std::string name = path.stem();
    bool isOfCpu = name.starts_with("libdnnl") || name.starts_with("libgomp");
    if (name.starts_with("acc-runtime-") ? name.starts_with(runtimeName(target))
                                         : !isOfCpu || target == "cpu")
      bundle.add(text(section::carriedPrefix, name), MappedFile(path).bytes());
  }
}

void writeExecutable(const Options &options, const Source &source, ArrayRef<StateOp> weights,
                     const program::Program &program) {
  std::string graph = source.graphBytes();
  std::string flags = llvm::join(options.program.toFlags(), StringRef("\0", 1));
  std::string serialized = program::serialize(program);

  program::BundleWriter bundle(options.output, currentExecutable().parent_path() / "acc-start");
  addCarriedFiles(bundle, program.target);
  bundle.add(section::build, buildId());
  bundle.add(section::program, serialized);
  bundle.add(section::source, graph);
  bundle.add(section::flags, flags);
  bundle.add(section::runFlags, llvm::join(options.settings.runFlags(), StringRef("\0", 1)));
  bundle.add(section::compiler, currentExecutable().string());
  bundle.add(section::compilerStamp, stampOf(currentExecutable()));
  // A compiler that makes other code gives another program, and so other cache entries.
  bundle.add(section::fingerprint, digestOf(graph + flags + serialized));
  for (const auto &[name, bytes] : source.exportSections())
    bundle.add(name, bytes);
  // The weights may lie in other files than the graph. A sum takes no notice of their order.
  uint32_t weightsChecksum = 0;
  for (StateOp state : weights)
    bundle.add(sectionOf(state), [&](AtomicFile &file) {
      uint32_t checksum = 0;
      source.readWeight(state, [&](std::string_view piece) {
        file.append(piece);
        checksum = extendChecksum(checksum, piece);
      });
      weightsChecksum += holdsWeights(state) ? checksum : 0;
    });
  bundle.add(section::model, text(program::describeModelFile(checksumOfFile(options.model)),
                                  std::hex, weightsChecksum));
  bundle.commit();
}

} // namespace acc
