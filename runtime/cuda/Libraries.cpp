#include "Libraries.h"

namespace acc::runtime::cuda {

static CallMemory memoryOf(const program::Instruction &call, std::byte *arena) {
  return {arena, arena + call.workspace.offset, call.workspace.bytes};
}

void Libraries::dispatch(const program::Instruction &call, const auto &act) {
  if (const auto *matmul = std::get_if<program::Matmul>(&call.action))
    act(matmuls, *matmul);
  else if (const auto *grouped = std::get_if<program::GroupedMatmul>(&call.action))
    act(groupedMatmuls, *grouped);
  else if (const auto *convolution = std::get_if<program::Convolution>(&call.action))
    act(convolutions, *convolution);
  else
    act(attentions, std::get<program::Attention>(call.action));
}

void Libraries::plan(const program::Instruction &call) {
  dispatch(call, [&](auto &library, const auto &op) { library.plan(op, call.workspace.bytes); });
}

void Libraries::tune(const program::Instruction &call, std::byte *arena, Choices &choices) {
  dispatch(call, [&](auto &library, const auto &op) {
    library.tune(op, memoryOf(call, arena), choices);
  });
}

void Libraries::enqueue(const program::Instruction &call, std::byte *arena) {
  dispatch(call,
           [&](auto &library, const auto &op) { library.enqueue(op, memoryOf(call, arena)); });
}

} // namespace acc::runtime::cuda
