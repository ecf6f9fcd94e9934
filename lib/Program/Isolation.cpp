#include "acc/Program/Isolation.h"

#include <algorithm>

namespace acc::program {
namespace {

constexpr int64_t alignment = 256;

/// Where a call's tensors lie.
class Footprint {
public:
  explicit Footprint(std::span<const MeshAxis> mesh) : mesh(mesh) {}

  void add(Offset &offset, int64_t bytes) { ranges.emplace_back(&offset, bytes); }

  void add(Matmul &op) {
    auto addMatrices = [&](Matrices &of, int64_t rows, int64_t columns) {
      Shape strides{of.batchStride, of.transposed ? 1 : of.leading, of.transposed ? of.leading : 1};
      add(of.offset, extentOf({op.batch, rows, columns}, strides, op.operandType));
    };
    addMatrices(op.lhs, op.m, op.k);
    addMatrices(op.rhs, op.k, op.n);
    int64_t rowBytes = op.n * byteSize(op.resultType);
    add(op.result, op.batch * op.m * rowBytes);
    if (op.addend)
      add(*op.addend, op.batch * op.m * rowBytes);
    if (op.bias)
      add(*op.bias, rowBytes);
    if (op.fp8)
      for (Offset *scale : {&op.fp8->lhsScale, &op.fp8->rhsScale})
        add(*scale, byteSize(DType::F32));
  }

  void add(Convolution &op) {
    add(op.input, elementCount(op.inputShape) * byteSize(op.operandType));
    add(op.filter, elementCount(op.filterShape) * byteSize(op.operandType));
    add(op.output, elementCount(op.outputShape) * byteSize(op.operandType));
  }

  void add(Attention &op) {
    Shape queries{op.batch, op.queries, op.heads, op.width};
    Shape keys{op.batch, op.keys, op.keyHeads, op.width};
    auto addStrided = [&](Offset &offset, const Strided &tensor, const Shape &shape) {
      add(offset, extentOf(shape, tensor.strides, op.type));
    };
    addStrided(op.q.offset, op.q, queries);
    addStrided(op.k.offset, op.k, keys);
    addStrided(op.v.offset, op.v, keys);
    addStrided(op.output.offset, op.output, queries);
    add(op.statistics, op.batch * op.heads * op.queries * byteSize(DType::F32));
    if (op.bias)
      addStrided(op.bias->offset, *op.bias, {op.batch, op.heads, op.queries, op.keys});
    if (op.dropout > 0)
      add(op.dropoutKeys, op.batch * op.heads * byteSize(DType::I64));
    if (!op.gradient)
      return;
    addStrided(op.gradient->output.offset, op.gradient->output, queries);
    addStrided(op.gradient->q, op.queryGradient(), queries);
    addStrided(op.gradient->k, op.keyGradient(), keys);
    addStrided(op.gradient->v, op.valueGradient(), keys);
  }

  void add(Collective &op) {
    int64_t bytes = op.count * byteSize(op.type);
    add(op.from, op.kind == CollectiveKind::ReduceScatter ? bytes * mesh[op.axis].size : bytes);
    add(op.to, op.kind == CollectiveKind::AllGather ? bytes * mesh[op.axis].size : bytes);
  }

  void add(const auto &) {}

  /// Closes the gaps, by whole multiples of the alignment.
  int64_t pack() {
    std::ranges::sort(ranges, {}, [](const auto &range) { return *range.first; });
    int64_t shift = 0;
    int64_t end = 0;
    for (auto [offset, bytes] : ranges) {
      shift = std::max(shift, (*offset - end) / alignment * alignment);
      *offset -= shift;
      end = std::max(end, *offset + bytes);
    }
    return end;
  }

private:
  std::span<const MeshAxis> mesh;
  std::vector<std::pair<Offset *, int64_t>> ranges;
};

} // namespace

int64_t extentOf(const Shape &shape, const Shape &strides, DType type) {
  int64_t last = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    last += (shape[dim] - 1) * strides[dim];
  return elementCount(shape) == 0 ? 0 : (last + 1) * byteSize(type);
}

int64_t isolate(Instruction &call, std::span<const MeshAxis> mesh) {
  Footprint footprint(mesh);
  std::visit([&](auto &action) { footprint.add(action); }, call.action);
  footprint.add(call.workspace.offset, call.workspace.bytes);
  return footprint.pack();
}

int64_t isolationBytes(const Function &function, std::span<const MeshAxis> mesh) {
  int64_t bytes = 0;
  forEachInstruction(function.instructions,
                     [&](Instruction call) { bytes = std::max(bytes, isolate(call, mesh)); });
  return bytes;
}

} // namespace acc::program
