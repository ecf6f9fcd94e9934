#include "acc/Program/CallKinds.h"

#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <regex>

namespace acc::program {

static std::string listFeatures(std::initializer_list<std::pair<const char *, bool>> features) {
  std::vector<std::string> present;
  for (auto [name, isPresent] : features)
    if (isPresent)
      present.emplace_back(name);
  return present.empty() ? "plain" : join(present, "+");
}

std::string attentionKind(int64_t width, AttentionFeatures has) {
  return text("attention/", width, '/',
              listFeatures({{"causal", has.causal},
                            {"bias", has.bias},
                            {"dropout", has.dropout},
                            {"limits", has.limits}}));
}

std::string groupedKind(DType operands, bool sumsRows) {
  return text("grouped/", name(operands), sumsRows ? "/weights" : "/rows");
}

std::string convolutionKind(ConvolutionPart computed, std::span<const int64_t> window,
                            int64_t groups) {
  constexpr std::array parts{"input", "filter", "output"};
  std::vector<std::string> sizes;
  for (int64_t size : window)
    sizes.push_back(text(size));
  return text("convolution/", parts.at(static_cast<size_t>(computed)), '/', join(sizes, "x"), '/',
              listFeatures({{"grouped", groups > 1}}));
}

std::string matmulKind(DType operands, DType result, bool hasBias, bool hasAddend) {
  return text("matmul/", name(operands), '/', name(result), '/',
              listFeatures({{"bias", hasBias}, {"addend", hasAddend}}));
}

std::string kindOf(const Instruction &call) {
  if (const auto *op = std::get_if<Attention>(&call.action))
    return attentionKind(
        op->width, {op->causal, op->bias.has_value(), op->dropout > 0, op->limits.has_value()});
  if (const auto *op = std::get_if<GroupedMatmul>(&call.action))
    return groupedKind(op->operandType, op->sumsRows);
  if (const auto *op = std::get_if<Convolution>(&call.action))
    return convolutionKind(op->computed, std::span(op->filterShape).subspan(2), op->groups);
  const auto &op = std::get<Matmul>(call.action);
  return matmulKind(op.operandType, op.resultType, op.bias.has_value(), op.addend.has_value());
}

bool isAmong(std::string_view kind, std::span<const std::string> chosen) {
  return std::ranges::any_of(chosen, [&](const std::string &first) {
    return kind == first || kind.starts_with(first + '/');
  });
}

bool namesKinds(std::string_view word) {
  static const std::regex form(
      "attention(/[0-9]+(/(plain|(causal|bias|dropout|limits)([+](bias|dropout|limits))*))?)?|"
      "grouped(/b?float\\w+(/(rows|weights))?)?|"
      "convolution(/(input|filter|output)(/[0-9]+(x[0-9]+)*(/(plain|grouped))?)?)?|"
      "matmul(/b?float\\w+(/b?float\\w+(/(plain|bias|addend|bias[+]addend))?)?)?");
  return std::regex_match(word.begin(), word.end(), form);
}

} // namespace acc::program
