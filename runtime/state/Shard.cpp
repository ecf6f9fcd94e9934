#include "state/Shard.h"

#include "device/Mesh.h"

#include <algorithm>

namespace acc::runtime {

Shard::Shard(const program::Shape &shape, std::span<const program::Split> splits,
             std::span<const program::MeshAxis> mesh, int64_t rank)
    : whole(shape), local(shape), start(shape.size()), extent(shape) {
  for (const program::Split &split : splits) {
    int64_t skipped = axisPosition(mesh, split.axis, rank) * split.tile;
    start[split.dim] += skipped;
    extent[split.dim] = std::clamp<int64_t>(extent[split.dim] - skipped, 0, split.tile);
    local[split.dim] = split.tile;
  }
  for (int64_t axis = 0; axis < std::ssize(mesh); ++axis)
    if (std::ranges::find(splits, axis, &program::Split::axis) == splits.end())
      owner = owner && axisPosition(mesh, axis, rank) == 0;
}

Shard::Shard(const program::State &state, std::span<const program::MeshAxis> mesh, int64_t rank)
    : Shard(state.dividedShape(), state.splits, mesh, rank) {
  if (!state.stage)
    return;
  int64_t stage = axisPosition(mesh, 0, rank);
  if (stage == *state.stage) {
    // The stage's ranks divide it as the first stage's would.
    owner = Shard(whole, state.splits, mesh, rank - stage * axisStride(mesh, 0)).owner;
    return;
  }
  local = extent = program::Shape(std::max<size_t>(whole.size(), 1));
  owner = false;
}

void Shard::forEachRun(int64_t begin, int64_t end,
                       const std::function<void(const Run &)> &visit) const {
  if (begin >= end)
    return;
  // The storage is a series of lines, each spanning the last divided dimension and all after it.
  int64_t divided = std::ssize(whole) - 1;
  int64_t inner = 1;
  for (; divided >= 0 && local[divided] == whole[divided] && extent[divided] == whole[divided];
       --divided)
    inner *= whole[divided];
  if (divided < 0) {
    visit({begin, begin, end - begin});
    return;
  }

  int64_t lineLength = local[divided] * inner;
  for (int64_t line = begin / lineLength; line * lineLength < end; ++line) {
    bool padding = false;
    int64_t origin = start[divided] * inner;
    int64_t stride = whole[divided] * inner;
    for (int64_t dim = divided - 1, rest = line; dim >= 0; rest /= local[dim--]) {
      int64_t index = rest % local[dim];
      padding = padding || index >= extent[dim];
      origin += (start[dim] + index) * stride;
      stride *= whole[dim];
    }
    int64_t lineStart = line * lineLength;
    int64_t first = std::max(begin, lineStart);
    int64_t last = std::min(end, lineStart + extent[divided] * inner);
    if (!padding && first < last)
      visit({origin + first - lineStart, first, last - first});
  }
}

void fillShard(const program::State &state, const Shard &shard, Memory &memory,
               const std::function<void(const Shard::Run &, std::byte *)> &copy,
               const std::function<void()> &afterPiece) {
  int64_t size = program::byteSize(state.type);
  int64_t count = program::elementCount(shard.local);
  std::vector<std::byte> piece;
  for (int64_t begin = 0; begin < count; begin += weightPieceBytes / size) {
    int64_t end = std::min(count, begin + weightPieceBytes / size);
    piece.assign((end - begin) * size, std::byte{0});
    shard.forEachRun(begin, end,
                     [&](const Shard::Run &run) { copy(run, &piece[(run.local - begin) * size]); });
    afterPiece();
    memory.write(state.address + begin * size, piece);
  }
}

void readShard(const program::State &state, const Shard &shard, Memory &memory,
               const std::function<void(const Shard::Run &, std::string_view)> &take,
               const std::function<void(const std::function<void()> &)> &aroundPiece) {
  int64_t size = program::byteSize(state.type);
  int64_t count = shard.owner ? program::elementCount(shard.local) : 0;
  std::string piece;
  for (int64_t begin = 0; begin < count; begin += weightPieceBytes / size) {
    int64_t end = std::min(count, begin + weightPieceBytes / size);
    piece.resize((end - begin) * size);
    memory.read(state.address + begin * size, std::as_writable_bytes(std::span(piece)));
    aroundPiece([&] {
      shard.forEachRun(begin, end, [&](const Shard::Run &run) {
        take(run, std::string_view(piece).substr((run.local - begin) * size, run.count * size));
      });
    });
  }
}

} // namespace acc::runtime
