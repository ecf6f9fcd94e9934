#include "acc/Program/Workspaces.h"

#include "acc/Support/Arithmetic.h"

#include <algorithm>

namespace acc::program {
namespace {

constexpr int64_t tile = 128;

int64_t scoreBytesOfHead(const Attention &op) {
  return 2 * roundUp(op.queries, tile) * roundUp(op.keys, tile);
}

/// The size of the fewest, most even parts of `count` that have at most `most`, or else 1.
int64_t evenPart(int64_t count, int64_t most) {
  return ceilDiv(count, ceilDiv(count, std::max<int64_t>(most, 1)));
}

struct Extent {
  int64_t rows, keyHeads;
};

Extent largestPiece(const Attention &op, int64_t scoreBytes) {
  static_assert(mostScoreBytes / (2 * tile * tile) <= largestBatch);
  int64_t keyHeads = scoreBytes / (scoreBytesOfHead(op) * op.heads / op.keyHeads);
  return {evenPart(op.batch, keyHeads / op.keyHeads), evenPart(op.keyHeads, keyHeads)};
}

Attention pieceAt(const Attention &whole, Extent start, Extent size) {
  int64_t group = whole.heads / whole.keyHeads;
  int64_t firstHead = start.keyHeads * group;
  auto advance = [&](Strided &tensor, int64_t head, size_t headDim = 2) {
    tensor.address +=
        byteSize(whole.type) * (start.rows * tensor.strides[0] + head * tensor.strides[headDim]);
  };
  Attention piece = whole;
  piece.batch = std::min(size.rows, whole.batch - start.rows);
  piece.keyHeads = std::min(size.keyHeads, whole.keyHeads - start.keyHeads);
  piece.heads = piece.keyHeads * group;
  advance(piece.q, firstHead);
  advance(piece.k, start.keyHeads);
  advance(piece.v, start.keyHeads);
  advance(piece.output, firstHead);
  if (piece.bias)
    advance(*piece.bias, firstHead, 1);
  int64_t headsBefore = start.rows * whole.heads + firstHead;
  piece.statistics += headsBefore * whole.queries * byteSize(DType::F32);
  piece.dropoutKeys += headsBefore * byteSize(DType::I64);
  if (std::optional<Attention::Limits> &limits = piece.limits) {
    for (Address *limit : {&limits->first, &limits->last})
      *limit += start.rows * whole.queries * byteSize(DType::I32);
    limits->ranks += start.rows * whole.keys * byteSize(DType::I32);
  }
  if (!whole.gradient)
    return piece;

  Strided output = whole.gradient->output;
  Strided q = whole.queryGradient();
  Strided k = whole.keyGradient();
  Strided v = whole.valueGradient();
  advance(output, firstHead);
  advance(q, firstHead);
  advance(k, start.keyHeads);
  advance(v, start.keyHeads);
  piece.gradient = {output, q.address, k.address, v.address, q.strides, k.strides, v.strides};
  return piece;
}

} // namespace

int64_t bytesOfCommunicators(std::span<const MeshAxis> mesh) {
  return communicatorBytes *
         std::ranges::count_if(mesh, [](const MeshAxis &axis) { return axis.size > 1; });
}

std::vector<Attention> splitAttention(const Attention &whole, int64_t scoreBytes) {
  Extent size = largestPiece(whole, scoreBytes);
  std::vector<Attention> pieces;
  for (int64_t row = 0; row < whole.batch; row += size.rows)
    for (int64_t keyHead = 0; keyHead < whole.keyHeads; keyHead += size.keyHeads)
      pieces.push_back(pieceAt(whole, {row, keyHead}, size));
  return pieces;
}

int64_t attentionWorkspaceBytes(const Attention &whole) {
  Extent size = largestPiece(whole, mostScoreBytes);
  int64_t group = whole.heads / whole.keyHeads;
  int64_t heads = size.keyHeads * group;
  int64_t ofHead = whole.queries * byteSize(DType::F32);
  // Besides the scores, cuDNN may sum the queries' gradient in fp32, and gives each query head its
  // own keys' and values' gradients.
  if (whole.gradient)
    ofHead += scoreBytesOfHead(whole) + 4 * whole.queries * (whole.width + 1) +
              (group > 1 ? 4 * whole.keys * whole.width : 0);
  int64_t bytes = leastWorkspaceBytes + size.rows * heads * ofHead;
  if (int64_t scores = whole.queries * whole.keys; whole.bias && scores % 8 != 0)
    bytes += 2 * scores * (whole.bias->strides[0] == 0 ? 1 : size.rows) *
             (whole.bias->strides[1] == 0 ? 1 : heads);
  if (whole.limits)
    bytes += size.rows * (2 * whole.queries + whole.keys) * byteSize(DType::I32);
  return bytes;
}

} // namespace acc::program
