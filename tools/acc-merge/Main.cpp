// acc-merge: a checkpoint's shards as one model.safetensors.
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "checkpoint/Checkpoint.h"
#include "checkpoint/CheckpointFolder.h"
#include "checkpoint/Recipe.h"

#include <iostream>

namespace fs = std::filesystem;

namespace acc::runtime {

static Checkpoint openVerified(const fs::path &folder) {
  Checkpoint checkpoint(folder);
  checkpoint.verify();
  return checkpoint;
}

static Checkpoint findCheckpoint(const fs::path &folder) {
  auto all = CheckpointFolder::ofRun(folder).list();
  all.merge(CheckpointFolder(folder).list());
  if (all.empty())
    return openVerified(folder);
  for (const auto &[step, path] : all)
    try {
      return openVerified(path);
    } catch (const Damaged &fault) {
      std::cerr << text("acc-merge: warning: ", path.string(), " is damaged: ", fault.what(), '\n');
    }
  throw InputError(text("no checkpoint in ", folder.string(), " is whole"));
}

static int merge(std::span<const std::string> words) {
  std::optional<fs::path> output;
  FlagParser parser(
      "acc-merge CHECKPOINT [-o FILE]",
      "Merges a checkpoint's shards into one file of weights. CHECKPOINT is a folder\n"
      "step-N, or a run's --out for its newest whole checkpoint.");
  parser.add({{"-o", "--output"},
              "FILE",
              "the file to write (default: model.safetensors here, unless that exists)",
              [&](const std::string &word) { output = word; }});
  std::vector<std::string> folders = parser.parse(words);
  if (folders.size() != 1)
    throw InputError("expected one checkpoint, as in `acc-merge out/checkpoints/step-100`");
  std::error_code missing;
  if (!output && fs::exists(output.emplace("model.safetensors"), missing))
    throw InputError("model.safetensors exists; name the file to write with -o");

  refuseToReplaceOtherKind("-o", *output, ".safetensors");
  if (output->filename() == "model.safetensors" && !Stamp::read(*output).run.empty() &&
      fs::exists(output->parent_path() / "metrics.jsonl", missing))
    throw InputError(text("-o ", output->string(), " would overwrite the model of a finished run"));

  Checkpoint checkpoint = findCheckpoint(folders.front());
  if (fs::equivalent(fs::absolute(*output).parent_path(), checkpoint.folder, missing) &&
      fs::exists(*output, missing))
    throw InputError(text("-o ", output->string(), " would overwrite a file of the checkpoint"));
  checkpoint.merge(*output);
  std::cerr << text("Wrote ", output->string(), " from ", checkpoint.folder.string(), '\n');
  return 0;
}

} // namespace acc::runtime

int main(int argc, char **argv) {
  return acc::runTool("acc-merge", [&] {
    return acc::runtime::merge(std::vector<std::string>(argv + 1, argv + argc));
  });
}
