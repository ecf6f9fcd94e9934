#include "Options.h"

#include "pipeline/Pipeline.h"

#include "acc/Config/Config.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

namespace acc {

void Options::parse(std::span<const std::string> words) {
  FlagParser parser(
      "acc-compile MODEL [flags]",
      "Compiles a .onnx, .pt, .pt2 or .mlir model into an executable that trains it.");
  parser.group("Input");
  parser.add({{"--input-shape"},
              "NAME=SIZES[:TYPE]",
              "an input of a TorchScript file, as in tokens=batch,128:int64",
              append(inputShapes)});
  parser.group("Output");
  parser.add({{"-o", "--output"},
              "FILE",
              "the executable (default: the model's name without extension)",
              store(output)});
  parser.add(toggle("--specialise",
                    "MODEL is an executable: write only its program, for other --devices or --dim",
                    specialise));
  // With --specialise: the program is for this build's runtime, whatever the executable's is.
  parser.add(toggle("--rebuild", "", rebuild));
  // Standard input is a socket, on which a running script makes its requests.
  parser.add(toggle("--serve", "", serve));
  declareSharedFlags(parser, program, *this);
  parser.add({{"--explain-json"}, "FILE", "write the plan as JSON", store(explainJson)});
  parser.add(toggle("--plan-only", "stop after the plan, without reading the weights", planOnly));
  std::vector<std::string> forms = phaseNames();
  forms.emplace_back(stablehloForm);
  parser.add(choice("--emit", "PHASE", "print the IR after a phase and stop", forms, emit));
  parser.add(toggle("--list-ops", "print the ops that can be imported", listOps));

  declareModelFlags(parser, program);
  config::Config config;
  config.declareFlags(parser);
  std::vector<std::string> files = parser.parse(words);
  if (files.size() > 1)
    throw InputError("expected one model, but got " + join(files, " and "));
  if (!files.empty())
    model = files.front();
  if (model.empty() && !listOps && !serve)
    throw InputError(
        "expected a model, as in `acc-compile model.onnx --strategy fsdp`; see --help");
  // An executable and a script bring all their settings with them.
  if (!listOps && !serve && !specialise) {
    settings = config.resolve(config::Subject::ModelFile);
    settings.apply(parser);
  }
  if (program.strategy == "zero3")
    program.strategy = "fsdp";
}

} // namespace acc
