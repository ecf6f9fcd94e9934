#include "observe/Profile.h"

#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <iomanip>

namespace acc::runtime {
namespace {

/// For each function. Its first two calls are kept whatever their length.
constexpr int64_t callsKept = 10;
constexpr int64_t instructionsKept = 200'000;

struct Work {
  double seconds = 0, runs = 0, bytes = 0, flops = 0;
};

using Table = std::map<std::string, Work>;

std::string column(double value, int decimals) {
  return text(std::fixed, std::setprecision(decimals), std::setw(10), value);
}

std::string rate(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? column(amount / seconds / 1e9, 1) : text(std::setw(10), '-');
}

std::string formatTable(std::string_view title, const Table &table, size_t mostLines) {
  std::vector<std::pair<std::string, Work>> lines(table.begin(), table.end());
  std::ranges::sort(lines, std::greater(), [](const auto &line) { return line.second.seconds; });
  lines.resize(std::min(lines.size(), mostLines));

  std::string result = text("\n   ms/step      runs      GB/s   GFLOP/s  by ", title, '\n');
  for (const auto &[name, work] : lines)
    result +=
        text(column(work.seconds * 1e3, 3), column(work.runs, 0), rate(work.bytes, work.seconds),
             rate(work.flops, work.seconds), "  ", name, '\n');
  return result;
}

std::string detailOf(const program::Instruction &instruction, const program::Function &function) {
  if (const auto *launch = std::get_if<program::Launch>(&instruction.action))
    return function.kernels[launch->kernel].name;
  if (const auto *op = std::get_if<program::Matmul>(&instruction.action))
    return text(op->lhs.transposed ? 'T' : 'N', op->rhs.transposed ? 'T' : 'N',
                " batch=", op->batch, " m=", op->m, " n=", op->n, " k=", op->k);
  if (const auto *op = std::get_if<program::GroupedMatmul>(&instruction.action))
    return text(op->sumsRows ? "weights" : "rows", " groups=", op->groups, " m=", op->rows,
                " n=", op->n, " k=", op->k);
  if (const auto *op = std::get_if<program::Convolution>(&instruction.action))
    return text(std::array{"input", "filter", "output"}.at(static_cast<size_t>(op->computed)),
                " of ", formatShape(op->inputShape), " with ", formatShape(op->filterShape));
  if (const auto *op = std::get_if<program::Attention>(&instruction.action))
    return op->gradient ? "backward" : "forward";
  if (const auto *op = std::get_if<program::Collective>(&instruction.action))
    return text(
        std::array{"all_reduce", "all_gather", "reduce_scatter", "send", "recv", "all_to_all"}.at(
            static_cast<size_t>(op->kind)),
        " of ", op->count, ' ', program::name(op->type));
  if (const auto *op = std::get_if<program::HostCopy>(&instruction.action))
    return op->toHost ? "out" : "in";
  return "";
}

} // namespace

std::string_view kindOf(const program::Instruction &instruction) {
  constexpr std::array kinds{"kernel",      "copy",      "matmul",     "grouped",
                             "convolution", "attention", "collective", "await",
                             "repeat",      "host copy", "computation"};
  static_assert(kinds.size() == std::variant_size_v<decltype(instruction.action)>);
  return kinds.at(instruction.action.index());
}

std::string describe(const program::Instruction &instruction, const program::Function &function) {
  std::string detail = detailOf(instruction, function);
  return text(kindOf(instruction), detail.empty() ? "" : " ", detail);
}

bool Profile::admit(const program::Function &function) {
  return ++histories[&function].admitted <= callsKept || timesEveryCall;
}

void Profile::add(TimedCall call) {
  History &history = histories[call.function];
  if (++history.added == 2) {
    history.calls = {};
    history.instructions.clear();
  }
  auto count = [](Total &total, const auto &timed) {
    total.time += timed.end - timed.start;
    ++total.runs;
  };
  count(history.calls, call);
  for (const TimedInstruction &timed : call.instructions)
    count(history.instructions[timed.instruction], timed);

  if (history.added <= (history.keptInstructions < instructionsKept ? callsKept : 2)) {
    history.keptInstructions += std::ssize(call.instructions);
    kept.push_back(std::move(call));
  }
}

const program::Function *Profile::busiest() const {
  auto found = std::ranges::max_element(histories, {}, [](const auto &entry) {
    const History &history = entry.second;
    return history.calls.time * history.admitted / std::max<int64_t>(history.calls.runs, 1);
  });
  return found == histories.end() ? nullptr : found->first;
}

std::string Profile::report(const program::Function &function) const {
  auto found = histories.find(&function);
  if (found == histories.end() || found->second.added == 0)
    return "The profile is empty, since no step ran.\n";
  const History &history = found->second;
  auto calls = static_cast<double>(history.calls.runs);
  Table byKind;
  Table byWork;
  Table bySource;
  for (const auto &[instruction, total] : history.instructions) {
    std::string kind(kindOf(*instruction));
    double runs = static_cast<double>(total.runs) / calls;
    for (Work *work : {&byKind[kind], &byWork[describe(*instruction, function)],
                       &bySource[text(kind, ' ', instruction->source)]}) {
      work->seconds += total.time.count() / calls;
      work->runs += runs;
      work->bytes += runs * static_cast<double>(instruction->bytes);
      work->flops += runs * static_cast<double>(instruction->flops);
    }
  }
  return text("Profile of rank 0, ", history.added == 1 ? "step " : "steps 2 to ", history.added,
              ": ", std::fixed, std::setprecision(3), history.calls.time.count() / calls * 1e3,
              " ms a step\n", formatTable("kind", byKind, 30),
              formatTable("kernel or shape", byWork, 30), formatTable("source", bySource, 30));
}

} // namespace acc::runtime
