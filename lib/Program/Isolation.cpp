#include "acc/Program/Isolation.h"

#include <algorithm>
#include <utility>

namespace acc::program {
namespace {

/// Where a call's tensors lie.
class Footprint {
public:
  explicit Footprint(std::span<const MeshAxis> mesh) : mesh(mesh) {}

  void add(Address &address, int64_t bytes) { ranges.emplace_back(&address, bytes); }

  void add(Matmul &op) {
    auto addMatrices = [&](Matrices &of, int64_t rows, int64_t columns) {
      Shape strides{of.batchStride, of.transposed ? 1 : of.leading, of.transposed ? of.leading : 1};
      add(of.address, extentOf({op.batch, rows, columns}, strides, op.operandType));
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
      for (Address *scale : {&op.fp8->lhsScale, &op.fp8->rhsScale})
        add(*scale, byteSize(DType::F32));
  }

  void add(GroupedMatmul &op) {
    add(op.lhs, op.rows * op.k * byteSize(op.operandType));
    add(op.rhs, op.rhsCount() * byteSize(op.operandType));
    add(op.result, op.resultCount() * byteSize(op.resultType));
    add(op.starts, op.groups * byteSize(DType::I32));
  }

  void add(Convolution &op) {
    add(op.input, elementCount(op.inputShape) * byteSize(op.operandType));
    add(op.filter, elementCount(op.filterShape) * byteSize(op.operandType));
    add(op.output, elementCount(op.outputShape) * byteSize(op.operandType));
  }

  void add(Attention &op) {
    Shape queries{op.batch, op.queries, op.heads, op.width};
    Shape keys{op.batch, op.keys, op.keyHeads, op.width};
    auto addStrided = [&](Address &address, const Strided &tensor, const Shape &shape) {
      add(address, extentOf(shape, tensor.strides, op.type));
    };
    addStrided(op.q.address, op.q, queries);
    addStrided(op.k.address, op.k, keys);
    addStrided(op.v.address, op.v, keys);
    addStrided(op.output.address, op.output, queries);
    add(op.statistics, op.batch * op.heads * op.queries * byteSize(DType::F32));
    if (op.bias)
      addStrided(op.bias->address, *op.bias, {op.batch, op.heads, op.queries, op.keys});
    if (op.dropout > 0)
      add(op.dropoutKeys, op.batch * op.heads * byteSize(DType::I64));
    if (op.limits) {
      for (Address *limit : {&op.limits->first, &op.limits->last})
        add(*limit, op.batch * op.queries * byteSize(DType::I32));
      add(op.limits->ranks, op.batch * op.keys * byteSize(DType::I32));
    }
    if (!op.gradient)
      return;
    addStrided(op.gradient->output.address, op.gradient->output, queries);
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
    Address last;
    for (auto [address, bytes] : ranges) {
      int64_t closest = (address->offset - end) & -tensorAlignment;
      bool isNextBuffer = address->space != last.space || address->buffer != last.buffer;
      shift = isNextBuffer ? closest : std::max(shift, closest);
      last = std::exchange(*address, address->offset - shift);
      end = std::max(end, address->offset + bytes);
    }
    return end;
  }

private:
  std::span<const MeshAxis> mesh;
  std::vector<std::pair<Address *, int64_t>> ranges;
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
  Address workspace = call.workspace.offset;
  footprint.add(workspace, call.workspace.bytes);
  int64_t bytes = footprint.pack();
  call.workspace.offset = workspace.offset;
  return bytes;
}

int64_t isolationBytes(const Function &function, std::span<const MeshAxis> mesh) {
  int64_t bytes = 0;
  forEachInstruction(function.instructions,
                     [&](Instruction call) { bytes = std::max(bytes, isolate(call, mesh)); });
  return bytes;
}

} // namespace acc::program
