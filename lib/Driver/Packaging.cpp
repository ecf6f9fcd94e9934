#include "Packaging.h"

#include "acc/IR/Precision.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"

namespace acc {

namespace fs = std::filesystem;
namespace section = program::section;

fs::path findRuntime(const std::string &target) {
  fs::path runtime = currentExecutable().parent_path() / ("acc-runtime-" + target);
  if (!fs::exists(runtime))
    throw InputError(text("--target ", target, " needs ", runtime.string(), ", which is missing",
                          target == "cuda" ? "; build acc where the CUDA toolkit, cuDNN and NCCL "
                                             "are installed, or use --target cpu"
                                           : ""));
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

void writeExecutable(const Options &options, const Source &source, ArrayRef<StateOp> weights,
                     const program::Program &program) {
  std::string graph = source.graphBytes();
  std::string flags = llvm::join(options.program.toFlags(), StringRef("\0", 1));
  std::string serialized = program::serialize(program);
  // A compiler that makes other code gives another program, and so other cache entries.
  llvm::BLAKE3 hash;
  for (const std::string &part : {graph, flags, serialized})
    hash.update(part);

  program::BundleWriter bundle(options.output, findRuntime(program.target));
  bundle.add(section::program, serialized);
  bundle.add(section::source, graph);
  bundle.add(section::flags, flags);
  bundle.add(section::compiler, currentExecutable().string());
  bundle.add(section::fingerprint, llvm::toHex(hash.final<16>(), /*LowerCase=*/true));
  for (const auto &[name, bytes] : source.exportSections())
    bundle.add(name, bytes);
  for (StateOp state : weights)
    bundle.add(sectionOf(state), [&](AtomicFile &file) {
      source.readWeight(state, [&](std::string_view piece) { file.append(piece); });
    });
  bundle.commit();
}

std::vector<std::string> storedFlags(const program::Bundle &bundle) {
  auto flags = llvm::split(StringRef(bundle.get(section::flags)), '\0');
  std::vector<std::string> words;
  for (StringRef flag : flags)
    words.push_back(flag.str());
  return words;
}

} // namespace acc
