#include "cpu/Profile.h"

#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <iomanip>

namespace acc::runtime::cpu {

using Totals = std::map<std::string, double>;

static std::string_view kindOf(const program::Instruction &instruction) {
  constexpr std::array kinds{"kernel",    "copy",       "matmul", "convolution",
                             "attention", "collective", "await",  "repeat"};
  static_assert(kinds.size() == std::variant_size_v<decltype(instruction.action)>);
  return kinds.at(instruction.action.index());
}

static std::string detailOf(const program::Instruction &instruction,
                            const program::Function &function) {
  if (const auto *launch = std::get_if<program::Launch>(&instruction.action))
    return function.kernels[launch->kernel].name;
  if (const auto *op = std::get_if<program::Matmul>(&instruction.action))
    return text(op->lhs.transposed ? 'T' : 'N', op->rhs.transposed ? 'T' : 'N',
                " batch=", op->batch, " m=", op->m, " n=", op->n, " k=", op->k);
  if (const auto *op = std::get_if<program::Convolution>(&instruction.action))
    return text(std::array{"input", "filter", "output"}.at(static_cast<size_t>(op->computed)),
                " of ", formatShape(op->inputShape), " with ", formatShape(op->filterShape));
  if (const auto *op = std::get_if<program::Attention>(&instruction.action))
    return op->gradient ? "backward" : "forward";
  return "";
}

static std::string table(std::string_view title, const Totals &totals) {
  constexpr size_t mostLines = 30;
  std::vector<std::pair<double, std::string>> lines;
  for (const auto &[name, time] : totals)
    lines.emplace_back(time, name);
  std::ranges::sort(lines, std::greater());
  lines.resize(std::min(lines.size(), mostLines));

  std::string result = text("ms/step by ", title, '\n');
  for (const auto &[time, name] : lines)
    result += text(std::fixed, std::setprecision(3), std::setw(11), time, "  ", name, '\n');
  return result;
}

void Profile::endStep() {
  if (++steps == 1)
    times.clear();
}

std::string Profile::report(const program::Function &function) const {
  if (steps < 2)
    return "The profile leaves out the first step, and there was no other.\n";
  Totals byKind;
  Totals byWork;
  Totals bySource;
  for (const auto &[instruction, time] : times) {
    double perStep = time.count() / static_cast<double>(steps - 1);
    std::string kind(kindOf(*instruction));
    byKind[kind] += perStep;
    byWork[text(kind, ' ', detailOf(*instruction, function))] += perStep;
    bySource[text(kind, ' ', instruction->source)] += perStep;
  }
  return table("kind", byKind) + table("kernel or shape", byWork) + table("source", bySource);
}

} // namespace acc::runtime::cpu
