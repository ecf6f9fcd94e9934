// Repairs to a graph's inputs.
#include "Steps.h"

#include "acc/Support/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

namespace acc::importer {

void separateUnknownSizes(onnx::GraphProto &graph) {
  auto namesNothing = [](StringRef name) {
    return llvm::none_of(name, llvm::isAlpha) ||
           llvm::is_contained({"none", "null", "unk", "unknown", "dynamic"}, name.lower());
  };
  for (onnx::ValueInfoProto &input : *graph.mutable_input())
    if (input.type().tensor_type().has_shape())
      for (auto &dim : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
        if (dim.has_dim_param() && namesNothing(dim.dim_param()))
          dim.clear_dim_param();
}

/// The one symbolic dimension beside the batch.
static std::optional<int> lengthDimOf(const onnx::ValueInfoProto &past) {
  auto symbolic = llvm::filter_to_vector(llvm::seq(past.type().tensor_type().shape().dim_size()),
                                         [&](int dim) { return !symbolOf(past, dim).empty(); });
  bool fits = (symbolic.size() == 2 || symbolic.size() == 1) && symbolic.back() > 0;
  return fits ? std::optional(symbolic.back()) : std::nullopt;
}

void emptyThePast(onnx::GraphProto &graph, Findings &findings) {
  static const llvm::Regex pastName("^past_(key_values|(key|value)?s?[._]?[0-9])");
  std::vector<std::pair<onnx::ValueInfoProto *, int>> pasts;
  onnx::ValueInfoProto *cacheSwitch = nullptr;
  bool keepsEncoder = false;
  for (onnx::ValueInfoProto &input : *graph.mutable_input()) {
    const onnx::TypeProto::Tensor &type = input.type().tensor_type();
    if (input.name() == "use_cache_branch" && type.elem_type() == Tensor::BOOL)
      cacheSwitch = &input;
    if (!pastName.match(input.name()))
      continue;
    std::optional<int> length = lengthDimOf(input);
    if (!length || storedSize(type.elem_type()) == 0)
      return;
    pasts.emplace_back(&input, *length);
    keepsEncoder = keepsEncoder || StringRef(input.name()).contains("encoder");
  }
  size_t absent = pasts.size() + (cacheSwitch ? 1 : 0);
  std::vector<const onnx::ValueInfoProto *> inputs = userInputs(graph);
  // Without the switch, such a decoder has no way to attend to the encoder but its past.
  if (pasts.empty() || inputs.size() <= absent || (keepsEncoder && !cacheSwitch) ||
      llvm::any_of(inputs, [](const auto *input) {
        return input->type().tensor_type().shape().dim().empty() &&
               input->name() != "use_cache_branch";
      }))
    return;
  for (auto [input, length] : pasts)
    addMetadata(*input, key::absent, text(length));
  if (cacheSwitch)
    addMetadata(*cacheSwitch, key::absent, "false");
  findings.remarks.push_back(text("the model trains with an empty past, so the data needs no '",
                                  pasts.front().first->name(), "' or its like"));
}

} // namespace acc::importer
