// A serialized Program is the build's id, a checksum, and then the fields.
#include "Archive.h"
#include "acc/Program/Program.h"
#include "acc/Program/Relocation.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Version.h"

#include <functional>

namespace acc::program {

// The binding does not compile unless it names every field, so none can be forgotten.
#define ACC_FIELDS(Type, ...)                                                                      \
  template <typename Archive>                                                                      \
  static void fields(Archive &archive, std::type_identity_t<Type> &value) {                        \
    auto &[__VA_ARGS__] = value;                                                                   \
    archive(__VA_ARGS__);                                                                          \
  }

ACC_FIELDS(MeshAxis, name, size)
ACC_FIELDS(Split, axis, dim, tile)
ACC_FIELDS(State, name, type, shape, splits, offset, init, saved, aliases, view, stage)
ACC_FIELDS(IndexRange, least, limit, ignored, subject)
ACC_FIELDS(Input, name, type, rowShape, dimNames, fallback, ranges, offset)
ACC_FIELDS(BatchLayout, rows, microBatches, microRows, localRows, splits, whyNoShortBatch,
           whyNoBatch)
ACC_FIELDS(Scalar, name, type, offset)
ACC_FIELDS(Output, name, type, shape, perRow, offset)
ACC_FIELDS(Constant, offset, bytes)
ACC_FIELDS(Kernel, name, code, entry, blocks, threads, instances)
ACC_FIELDS(Launch, kernel, arguments)
ACC_FIELDS(Copy, from, to, bytes, fromStride, toStride)
ACC_FIELDS(Matrices, offset, transposed, leading, batchStride)
ACC_FIELDS(Matmul::Fp8, rhsType, lhsScale, rhsScale)
ACC_FIELDS(Matmul, batch, m, n, k, operandType, resultType, lhs, rhs, result, bias, addend, fp8)
ACC_FIELDS(Convolution, computed, operandType, resultType, groups, inputShape, filterShape,
           outputShape, strides, dilations, padding, input, filter, output, channelsLast)
ACC_FIELDS(Strided, offset, strides)
ACC_FIELDS(Attention::Gradient, output, q, k, v, qStrides, kStrides, vStrides)
ACC_FIELDS(Attention, batch, heads, keyHeads, queries, keys, width, type, scale, causal, q, k, v,
           output, bias, statistics, dropout, dropoutKeys, gradient)
ACC_FIELDS(Collective, kind, reduction, axis, type, count, from, to, id, peer)
ACC_FIELDS(HostCopy, toHost, device, host, bytes, id)
ACC_FIELDS(Await, id, ofHostCopy)
ACC_FIELDS(Repeat, count, body)
ACC_FIELDS(Instruction, action, source, bytes, flops, workspace)
ACC_FIELDS(Region, offset, bytes)
ACC_FIELDS(Function, arenaBytes, feed, fetch, constants, batch, inputs, scalars, results, outputs,
           kernels, instructions, hostBytes, skippedSteps)
ACC_FIELDS(KernelSample::Tensor, type, count)
ACC_FIELDS(KernelSample, onGpu, onCpu, inputs, results)
ACC_FIELDS(Program, target, arch, strategy, optimizer, loss, mesh, dims, state, train, evaluate,
           predict, prepare, laterStages, samples, guessedLoss, hasMicroStatistics)

#undef ACC_FIELDS

namespace {

/// Visits the same fields as an encoder, so that no offset of any instruction can be missed.
struct Relocator {
  /// Sees every number, and leaves those alone that are too small to be its kind of offset.
  std::function<Offset(Offset)> move;

  template <typename... Values>
  void operator()(Values &...values) {
    (visit(values), ...);
  }

  // Its other fields are counts, which may be of any size.
  void visit(Instruction &instruction) {
    std::visit([this](auto &action) { this->visit(action); }, instruction.action);
  }
  template <typename T>
  void visit(T &value) {
    if constexpr (std::is_same_v<T, Offset>) {
      value = move(value);
    } else if constexpr (std::ranges::range<T>) {
      for (auto &element : value)
        visit(element);
    } else if constexpr (requires { value.has_value(); }) {
      if (value)
        visit(*value);
    } else if constexpr (!Number<T>) {
      fields(*this, value);
    }
  }
};

} // namespace

Function relocate(Function function, std::span<const Offset> offsets) {
  Relocator{[&](Offset x) {
    return x < stateSpacing ? x : offsets[x / stateSpacing - 1] + x % stateSpacing;
  }}(function.instructions);
  return function;
}

std::vector<Instruction> inFrame(std::vector<Instruction> instructions, Offset frame) {
  Relocator{[&](Offset x) { return x < frameBase ? x : x - frameBase + frame; }}(instructions);
  return instructions;
}

std::string serialize(const Program &program) {
  Encoder body;
  body(program);
  Encoder header;
  header(std::string(buildId()), hashBytes(body.bytes()));
  return header.bytes() + body.bytes();
}

Program deserialize(std::string_view bytes) {
  Decoder decoder(bytes, "the compiled program is damaged, or from another build of acc");
  std::string build;
  uint64_t checksum = 0;
  decoder(build, checksum);
  decoder.require(build == buildId() && checksum == hashBytes(decoder.remaining()));
  Program program;
  decoder(program);
  return program;
}

} // namespace acc::program
