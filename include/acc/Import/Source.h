// A model file: a graph whose sizes may still be symbolic, and its weights.
#pragma once

#include "acc/IR/Step.h"

#include <filesystem>
#include <map>

namespace acc {

/// What makes a graph static: its sizes and its mode.
struct Specialisation {
  int64_t batch = 1;
  std::map<std::string, int64_t> dims;
  /// Otherwise dropout is off, BatchNorm uses its running statistics, and no buffer changes.
  bool training = true;
  /// Whether the outputs are wanted, and not a loss.
  bool predicts = false;
};

/// How a file is read.
struct Reading {
  /// The values of --input-shape.
  std::vector<std::string> inputShapes;
  /// Not under --inference.
  bool trains = true;
};

class Source {
public:
  using Sink = function_ref<void(std::string_view)>;

  /// Chooses the format by the file's extension. Throws InputError.
  static std::unique_ptr<Source> open(const std::filesystem::path &path, MLIRContext &context,
                                      const Reading &reading);
  /// What Python has captured. `path` names it in messages, and any weights lie beside that.
  static std::unique_ptr<Source>
  ofCaptured(std::string_view graph, const std::filesystem::path &path, MLIRContext &context);
  /// Reads what `graphBytes` wrote.
  static std::unique_ptr<Source> restore(std::string_view bytes, MLIRContext &context);

  virtual ~Source() = default;

  /// Why dimension 0 of the inputs cannot be a batch, or "". Such a model can only be run as it is.
  virtual std::string whyNoBatch() const = 0;
  /// The batch size, if the file fixes it.
  virtual std::optional<int64_t> fixedBatch() const = 0;
  /// The names of the inputs' other symbolic dimensions.
  virtual std::vector<std::string> symbolicDims() const = 0;

  /// The state and `@forward`, for these sizes. Null after reporting errors as diagnostics.
  virtual OwningOpRef<ModuleOp> import(const Specialisation &wanted) const = 0;

  /// What a file of this kind may have lost without a trace, and the way to keep it; or "".
  virtual std::string blindSpots() const { return ""; }

  /// The graph without its weights, for an executable to carry.
  virtual std::string graphBytes() const = 0;

  /// Further sections of the executable, by name: what the run needs to write the model back.
  virtual std::map<std::string, std::string> exportSections() const { return {}; }

  /// Those beside the model's own that hold its weights.
  virtual std::vector<std::filesystem::path> externalFiles() const { return {}; }

  /// Whether the file gives a state's first value. Throws InputError if it should, and cannot.
  virtual bool hasWeight(StateOp state) const = 0;
  /// Passes that value to `sink` piece by piece: in the state's type, or else in its
  /// `attr::stored`.
  virtual void readWeight(StateOp state, Sink sink) const = 0;
};

/// The ops that can be imported, in alphabetical order: ONNX's as "Add", and ATen's as "aten.add".
std::vector<std::string> supportedOps();

} // namespace acc
