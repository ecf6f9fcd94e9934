#include "Workspace.h"

#include "acc/Program/Workspaces.h"

namespace acc {

template <typename Op>
static int64_t attentionWorkspaceBytes(Op op) {
  ArrayRef<int64_t> q = shapeOf(op.getQ());
  ArrayRef<int64_t> k = shapeOf(op.getK());
  program::Attention call{
      .batch = q[0], .heads = q[2], .keyHeads = k[2], .queries = q[1], .keys = k[1], .width = q[3]};
  if (Value bias = op.getBias()) {
    call.bias = {0, program::denseStrides(shapeOf(bias))};
    for (int dim : {0, 1})
      if (shapeOf(bias)[dim] == 1)
        call.bias->strides[dim] = 0;
  }
  if (!op.getLimits().empty())
    call.limits.emplace();
  if (isa<AttentionGradientOp>(op))
    call.gradient.emplace(program::Attention::Gradient{});
  return program::attentionWorkspaceBytes(call);
}

int64_t workspaceBytesOf(LibraryCall call) {
  if (auto attention = dyn_cast<AttentionOp>(*call))
    return attentionWorkspaceBytes(attention);
  if (auto gradient = dyn_cast<AttentionGradientOp>(*call))
    return attentionWorkspaceBytes(gradient);
  return isa<ConvolutionOp>(*call) ? program::convolutionWorkspaceBytes
                                   : program::leastWorkspaceBytes;
}

} // namespace acc
