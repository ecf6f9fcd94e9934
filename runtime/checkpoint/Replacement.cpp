#include "checkpoint/Replacement.h"

#include "acc/Support/Checksum.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "checkpoint/CheckpointFolder.h"
#include "checkpoint/Recipe.h"

#include <array>

namespace fs = std::filesystem;

namespace acc::runtime {

constexpr std::array onnxFiles{"model.onnx", "model.onnx.data"};

/// It also marks the folder as being replaced.
static fs::path oldLogOf(const fs::path &out) { return out / "superseded-metrics.jsonl"; }

static bool isFile(const fs::path &path) {
  std::error_code missing;
  return fs::is_regular_file(path, missing);
}

static bool isSource(const fs::path &path, const program::Bundle &bundle) {
  return isFile(path) && bundle.get(program::section::model)
                             .starts_with(program::describeModelFile(checksumOfFile(path)));
}

void refuseToReplaceInputs(const Options &options, const program::Bundle &bundle) {
  const fs::path &out = options.out;
  auto refuse = [&](const char *name, std::string_view what) {
    throw InputError(text("the trained model would replace ", (out / name).string(), ", ", what,
                          "; choose another --out"));
  };
  if (isSource(out / "model.onnx", bundle))
    refuse("model.onnx", "which this program was compiled from");
  std::error_code unresolved;
  fs::path checkpoints = fs::weakly_canonical(out / "checkpoints", unresolved) / "";
  if (options.weights && (options.overwrite || options.keepCheckpoints) &&
      fs::weakly_canonical(*options.weights, unresolved).string().starts_with(checkpoints.string()))
    throw InputError(text("--weights ", options.weights->string(),
                          " lies among the checkpoints "
                          "that this run would remove; move it, or choose another --out"));
  // A run saves this file before the others.
  bool isStamped = !Stamp::read(out / "model.safetensors").run.empty();
  if (std::error_code missing; !isStamped && options.weights &&
                               fs::equivalent(*options.weights, out / "model.safetensors", missing))
    refuse("model.safetensors", "which holds the first weights");
  if (isStamped || isBeingReplaced(out))
    return;
  for (const char *name : onnxFiles)
    if (isFile(out / name) && CheckpointFolder::ofRun(out).list().empty())
      refuse(name, "which no run there has saved");
}

void beginReplacement(const fs::path &out, bool saves) {
  CheckpointFolder folder = CheckpointFolder::ofRun(out);
  auto checkpoints = folder.list();
  if (isBeingReplaced(out)) {
    // They are those of an earlier attempt.
    for (const auto &[step, path] : checkpoints)
      folder.remove(step);
  } else if (saves || !checkpoints.empty() || isFile(out / "model.safetensors")) {
    fs::copy_file(out / "metrics.jsonl", oldLogOf(out));
    for (const auto &[step, path] : checkpoints)
      folder.supersede(step);
  }
}

bool isBeingReplaced(const fs::path &out) { return isFile(oldLogOf(out)); }

void finishReplacement(const fs::path &out) {
  if (!isBeingReplaced(out))
    return;
  for (const char *name : onnxFiles)
    fs::remove(out / name);
  CheckpointFolder::ofRun(out).removeSuperseded();
  fs::remove(oldLogOf(out));
}

} // namespace acc::runtime
