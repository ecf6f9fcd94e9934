// A model file: a graph whose sizes may still be symbolic, and its weights.
#pragma once

#include "acc/IR/Step.h"

#include <filesystem>
#include <map>

namespace acc {

/// The sizes that make a graph's shapes static.
struct Sizes {
  int64_t batch = 1;
  std::map<std::string, int64_t> dims;
};

class Source {
public:
  using Sink = function_ref<void(std::string_view)>;

  /// Chooses the format by the file's extension. Throws InputError.
  static std::unique_ptr<Source> open(const std::filesystem::path &path, MLIRContext &context);
  /// Reads what `graphBytes` wrote.
  static std::unique_ptr<Source> restore(std::string_view bytes, MLIRContext &context);

  virtual ~Source() = default;

  /// The batch size, if the file fixes it. Dimension 0 of every input is the batch.
  virtual std::optional<int64_t> fixedBatch() const = 0;
  /// The names of the inputs' other symbolic dimensions.
  virtual std::vector<std::string> symbolicDims() const = 0;

  /// The state and `@forward`, for these sizes. Null after reporting errors as diagnostics.
  virtual OwningOpRef<ModuleOp> import(const Sizes &sizes) const = 0;

  /// The graph without its weights, for an executable to carry.
  virtual std::string graphBytes() const = 0;

  /// Whether the file gives a state's first value. Throws InputError if it should, and cannot.
  virtual bool hasWeight(StateOp state) const = 0;
  /// Passes that value to `sink` piece by piece, in the state's type.
  virtual void readWeight(StateOp state, Sink sink) const = 0;
};

/// The ONNX ops that can be imported, in alphabetical order.
std::vector<std::string> supportedOnnxOps();

} // namespace acc
