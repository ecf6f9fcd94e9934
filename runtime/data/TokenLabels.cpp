// Whether labels are shifted shows only in the data, so a loss is checked against it at launch.
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Dataset.h"

#include <algorithm>

namespace acc::runtime {

using program::Input;

constexpr int64_t mostRowsCompared = 1024;

static std::vector<int64_t> readIntegers(const Dataset &dataset, Input input, int64_t row) {
  std::vector<int64_t> values(program::elementCount(input.rowShape));
  input.type = program::DType::I64;
  dataset.readRow(input, row, reinterpret_cast<std::byte *>(values.data()));
  return values;
}

/// Whether each label is the token that stands `ahead` places on. Equal tokens prove nothing.
static bool labelsAreTokens(const Dataset &dataset, const Input &labels, const Input &tokens,
                            size_t ahead) {
  constexpr int64_t leastEvidence = 4;
  int64_t evidence = 0;
  for (int64_t row = 0; row < std::min(dataset.rows(), mostRowsCompared); ++row) {
    std::vector<int64_t> wanted = readIntegers(dataset, labels, row);
    std::vector<int64_t> given = readIntegers(dataset, tokens, row);
    for (size_t place = 0; place + 1 < given.size(); ++place) {
      // The token that follows a row's last is not in the row.
      if (wanted[place] == ignoredLabel || wanted[place + ahead] == ignoredLabel)
        continue;
      if (wanted[place] != given[place + ahead])
        return false;
      evidence += given[place] != given[place + 1] ? 1 : 0;
    }
  }
  return evidence >= leastEvidence;
}

void checkTokenLabels(const Dataset &dataset, std::span<const Input> inputs,
                      const std::string &loss, bool lossWasChosen) {
  auto labels = std::ranges::find(inputs, "labels", &Input::name);
  if (labels == inputs.end() || dataset.sources().empty())
    return;
  for (const Input &tokens : inputs) {
    if (&tokens == &*labels || isFloat(elementOf(tokens.type)) || tokens.ranges.empty() ||
        tokens.rowShape.size() != 1 || tokens.rowShape != labels->rowShape)
      continue;
    if (loss == "cross-entropy" && !lossWasChosen && labelsAreTokens(dataset, *labels, tokens, 0))
      throw InputError(
          text("'labels' equal '", tokens.name,
               "', so the model would learn to copy its input; "
               "compile with --loss causal-lm to predict the next token, or with --loss "
               "cross-entropy if copying is meant"));
    if (loss.empty() && !labels->fallback.empty() && labelsAreTokens(dataset, *labels, tokens, 1))
      throw InputError(
          text("'labels' are the next tokens of '", tokens.name,
               "' already, and the model would shift them again; leave them out of the data"));
    if (loss == "causal-lm" && labelsAreTokens(dataset, *labels, tokens, 1))
      throw InputError(text("'labels' are the next tokens of '", tokens.name,
                            "' already, and --loss "
                            "causal-lm would shift them again; compile with --loss cross-entropy"));
  }
}

} // namespace acc::runtime
