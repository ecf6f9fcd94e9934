// A flat .bin of tokens, shown as the arrays that a Transformers language model takes.
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Dataset.h"

namespace acc::runtime {

ArrayFile openTokens(const std::filesystem::path &path, std::span<const program::Input> inputs) {
  Bytes file = Bytes::map(path);
  if (inputs.empty() || inputs[0].rowShape.size() != 1 || inputs[0].rowShape[0] == 0 ||
      isFloat(elementOf(inputs[0].type)))
    throw InputError(text(path.string(),
                          " would be read as uint16 tokens, but the program's first ",
                          "input is not a sequence of integers; use an .npz file"));
  constexpr int64_t tokenBytes = sizeof(uint16_t);
  int64_t bytes = std::ssize(file.view());
  if (bytes % tokenBytes != 0)
    throw InputError(
        text(path.string(), " has an odd length, so it is not a file of uint16 tokens"));
  int64_t length = inputs[0].rowShape[0];
  int64_t rows = bytes / tokenBytes / length;
  if (rows == 0)
    throw InputError(text(path.string(), " holds ", bytes / tokenBytes,
                          " tokens, fewer than one row of ", length));

  Array tokens(path.string(), Element::U16, {rows, length},
               file.part(file.view().substr(0, rows * length * tokenBytes)));
  ArrayFile arrays;
  arrays["labels"] = arrays[inputs[0].name] = [tokens] { return tokens; };
  arrays["attention_mask"] = [=] {
    return Array::repeating(text("the attention mask of ", path.string()), Element::Bool,
                            {rows, length}, Bytes(std::string(length, 1)));
  };
  return arrays;
}

} // namespace acc::runtime
