// The model's own ONNX graph, joined with its weights again.
//
// Protobuf messages that follow each other merge. So the file is the bundle's graph, and then for
// each weight a model that holds nothing but that initializer.
#pragma once

#include "acc/Program/Bundle.h"
#include "data/Array.h"

namespace acc::runtime {

class OnnxModel {
public:
  /// Values that the ranks hold, and the type that the graph wants them in.
  struct Held {
    const program::State *state = nullptr;
    Element element = Element::F32;
  };
  using Part = std::variant<Bytes, Held>;

  struct File {
    std::string name;
    /// Each after its position.
    std::vector<std::pair<int64_t, Part>> parts;
    int64_t bytes = 0;
  };

  /// The bundle has an ONNX graph, and `program` outlives the model. Throws InputError.
  OnnxModel(const program::Program &program, const std::shared_ptr<const program::Bundle> &bundle);

  /// The file `name`. If that would pass `mostBytes`, protobuf's limit, then first `name`.data,
  /// which takes the large tensors.
  std::vector<File> layOut(const std::string &name, int64_t mostBytes = INT32_MAX) const;

private:
  struct Initializer {
    /// A TensorProto without its data.
    std::string_view header;
    Part values;
  };

  Bytes graph;
  std::vector<Initializer> initializers;
};

} // namespace acc::runtime
