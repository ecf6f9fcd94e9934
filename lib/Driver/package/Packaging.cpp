#include "package/Packaging.h"

#include "acc/Codegen/Codegen.h"
#include "acc/IR/Precision.h"
#include "acc/Support/Checksum.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"

#include "llvm/ADT/StringExtras.h"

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

/// The runtime's bytes. Its search path for libraries starts from its own folder, which an
/// executable elsewhere has to name in full. cmake/Install.cmake keeps room for that.
static std::string relocatedRuntime(const fs::path &runtime) {
  std::string bytes(MappedFile(runtime).bytes());
  size_t start = bytes.find("$ORIGIN/../lib/acc:");
  if (start == std::string::npos)
    return bytes;
  std::string original = bytes.c_str() + start;
  std::vector<std::string> folders;
  for (StringRef entry : llvm::split(original, ':')) {
    fs::path folder = entry.consume_front("$ORIGIN/") ? runtime.parent_path() / entry.str()
                                                      : fs::path(entry.str());
    // An empty path would mean the current folder, so the first always stays.
    if (std::error_code missing; folders.empty() || fs::is_directory(folder, missing))
      folders.push_back(folder.lexically_normal());
  }
  std::string path = join(folders, ":");
  if (path.size() > original.size())
    throw RunError(text("acc is installed under too long a path: ", runtime.string()));
  path.resize(original.size());
  return bytes.replace(start, path.size(), path);
}

void writeExecutable(const Options &options, const Source &source, ArrayRef<StateOp> weights,
                     const program::Program &program) {
  std::string graph = source.graphBytes();
  std::string flags = llvm::join(options.program.toFlags(), StringRef("\0", 1));
  std::string serialized = program::serialize(program);

  program::BundleWriter bundle(options.output, [&](AtomicFile &file) {
    file.append(relocatedRuntime(findRuntime(program.target)));
  });
  bundle.add(section::build, buildId());
  bundle.add(section::program, serialized);
  bundle.add(section::source, graph);
  bundle.add(section::flags, flags);
  bundle.add(section::runFlags, llvm::join(options.settings.runFlags(), StringRef("\0", 1)));
  bundle.add(section::compiler, currentExecutable().string());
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
