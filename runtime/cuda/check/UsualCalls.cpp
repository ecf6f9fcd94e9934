#include "acc/Program/Workspaces.h"
#include "check/Comparisons.h"
#include "check/Examination.h"

namespace acc::runtime::cuda {
namespace {

using program::DType;

/// Until they are isolated, a call's tensors lie this far apart.
constexpr program::Offset apart = program::Offset{1} << 30;

class Calls {
public:
  void addMatmuls(DType type) {
    // A layer's product, and those for the gradients of its input and of its weight.
    add(program::Matmul{
        .operandType = type, .resultType = type, .rhs = {.transposed = true}, .bias = 3 * apart});
    add(program::Matmul{.operandType = type, .resultType = type});
    add(program::Matmul{.operandType = type, .lhs = {.transposed = true}, .addend = 2 * apart});
    add(program::Matmul{.batch = 2, .operandType = type, .resultType = type});
  }

  void addFp8Matmuls() {
    for (auto [type, result] : {std::pair(DType::F8E4M3, DType::BF16),
                                {DType::F8E5M2, DType::BF16},
                                {DType::F8E5M2, DType::F32}})
      add(program::Matmul{.operandType = type,
                          .resultType = result,
                          .rhs = {.transposed = true},
                          .fp8 = {{DType::F8E4M3, 3 * apart, 4 * apart}}});
  }

  void addConvolutions(DType type, int64_t window, int64_t stride, int64_t groups) {
    using enum program::ConvolutionPart;
    for (program::ConvolutionPart computed : {Output, Input, Filter}) {
      program::Convolution op{computed,
                              type,
                              type,
                              groups,
                              {1, 8, 1, 1},
                              {8, 8 / groups, window, window},
                              {1, 8, 1, 1},
                              {stride, stride},
                              {1, 1},
                              {window / 2, window / 2},
                              0,
                              apart,
                              2 * apart,
                              /*channelsLast=*/type != DType::F32};
      add(smallVersionsOf(op).front(), program::leastWorkspaceBytes);
    }
  }

  void addAttention(DType type, int64_t width, int64_t group, bool causal, float dropout) {
    program::Attention op{.heads = group,
                          .queries = 2,
                          .keys = 2,
                          .width = width,
                          .type = type,
                          .causal = causal,
                          .k = {apart},
                          .v = {2 * apart},
                          .output = {3 * apart},
                          .statistics = 4 * apart,
                          .dropout = dropout,
                          .dropoutKeys = 5 * apart};
    if (!causal)
      op.bias = {6 * apart, {1, 0, 1, 1}};
    op = smallVersionsOf(op).front();
    add(op, program::attentionWorkspaceBytes(op));
    op.gradient = {{7 * apart, op.output.strides}, 8 * apart, 9 * apart, 10 * apart};
    add(op, program::attentionWorkspaceBytes(op));
  }

  std::vector<program::Instruction> all;

private:
  void add(program::Matmul op) {
    op.rhs.address = apart;
    op.result = 2 * apart;
    for (int64_t columns : {8, 7}) {
      op.n = columns;
      add(smallVersionsOf(op).front(), program::leastWorkspaceBytes);
    }
  }

  void add(auto op, int64_t workspaceBytes) {
    all.push_back({.action = std::move(op), .workspace = {11 * apart, workspaceBytes}});
  }
};

} // namespace

std::vector<program::Instruction> usualCalls(int capability) {
  Calls calls;
  for (DType type : {DType::F32, DType::BF16, DType::F16}) {
    calls.addMatmuls(type);
    calls.addConvolutions(type, /*window=*/3, /*stride=*/2, /*groups=*/1);
  }
  if (capability >= 89)
    calls.addFp8Matmuls();
  calls.addConvolutions(DType::BF16, /*window=*/1, /*stride=*/1, /*groups=*/1);
  calls.addConvolutions(DType::BF16, /*window=*/3, /*stride=*/1, /*groups=*/8);
  // As in GPT-2 and BERT, with their dropout and without; and as in Llama.
  for (bool causal : {true, false}) {
    calls.addAttention(DType::BF16, 64, /*group=*/1, causal, /*dropout=*/0.1F);
    calls.addAttention(causal ? DType::BF16 : DType::F16, 64, /*group=*/1, causal, /*dropout=*/0);
  }
  calls.addAttention(DType::BF16, 128, /*group=*/2, /*causal=*/true, /*dropout=*/0);
  return calls.all;
}

} // namespace acc::runtime::cuda
