// A flat .bin of tokens, shown as the arrays that a Transformers language model takes.
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Dataset.h"

#include <algorithm>
#include <set>

namespace acc::runtime {

/// Then every second uint16 is the high half of a token, and the others vary.
static bool looksLikeUint32(std::string_view bytes) {
  constexpr size_t sample = 256, mostHighHalf = 3;
  std::array<uint32_t, sample> words{};
  size_t count =
      bytes.copy(reinterpret_cast<char *>(words.data()), sizeof words) / sizeof(uint32_t);
  return std::ranges::max(words) >> 16U <= mostHighHalf &&
         std::set(words.begin(), words.begin() + count).size() > 8;
}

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
  if (looksLikeUint32(file.view()))
    throw InputError(text(path.string(),
                          " seems to hold uint32 tokens, but a .bin file is read as uint16; "
                          "save them with numpy.save, as an array of rows"));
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
